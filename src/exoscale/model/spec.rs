//! Defines what a Service asks of Exoscale.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::{HealthCheck, Labels, PoolId, Port, Settings};
use crate::{
    ledger::OnDelete,
    model::{Field, ParseError},
};

/// The load balancer and the listeners that one Service asks for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Spec {
    /// This is absent if the Service names no existing load balancer.
    pub reference: Option<Reference>,
    /// This is set if the load balancer is someone else's. It is then never created, edited or
    /// deleted.
    pub external: bool,
    pub name: Option<String>,
    pub default_name: String,
    pub description: Option<String>,
    /// This is the Service's `loadBalancerIP`.
    pub address: Option<String>,
    pub on_delete: Option<OnDelete>,
    pub pool: PoolSource,
    /// This is set if the Service asks for source ranges, which Exoscale cannot enforce.
    pub restricted: bool,
    pub listeners: Vec<ListenerSpec>,
}

/// The way in which a Service names an existing load balancer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub enum Reference {
    IdOrName(String),
    Labels(Labels),
}

/// The way in which a Service's instance pool is chosen.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub enum PoolSource {
    Id(PoolId),
    Sks { cluster: String, nodepool: String },
    Nodes,
}

/// The listener that one port of a Service asks for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ListenerSpec {
    pub port: Port,
    /// The Service states or implies these settings.
    pub stated: SettingValues,
    /// A new listener gets these values for the settings that are not stated.
    pub defaults: SettingValues,
    /// This is set if the listener needs a nodePort that Kubernetes has yet to allocate.
    pub awaits_node_port: bool,
}

impl ListenerSpec {
    /// Returns the settings of a new listener.
    pub fn settings(&self) -> Settings {
        let mut settings = Settings {
            name: String::new(),
            description: String::new(),
            protocol: self.port.protocol,
            port: self.port.number,
            target_port: 0,
            strategy: String::new(),
            healthcheck: HealthCheck::default(),
        };
        for (setting, value) in self.defaults.iter().chain(&self.stated) {
            setting.set(&mut settings, value);
        }
        settings
    }
}

/// Settings as the merge compares them. Numbers are in decimal, and durations are in seconds.
pub type SettingValues = BTreeMap<Setting, String>;

/// One of a listener's settings.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
#[strum(parse_err_ty = ParseError, parse_err_fn = ParseError::not_one_of::<Setting>)]
pub enum Setting {
    Name,
    Description,
    Port,
    Protocol,
    TargetPort,
    Strategy,
    #[serde(rename = "healthcheck-mode")]
    #[strum(serialize = "healthcheck-mode")]
    HealthMode,
    #[serde(rename = "healthcheck-port")]
    #[strum(serialize = "healthcheck-port")]
    HealthPort,
    #[serde(rename = "healthcheck-uri")]
    #[strum(serialize = "healthcheck-uri")]
    HealthUri,
    #[serde(rename = "healthcheck-interval")]
    #[strum(serialize = "healthcheck-interval")]
    HealthInterval,
    #[serde(rename = "healthcheck-timeout")]
    #[strum(serialize = "healthcheck-timeout")]
    HealthTimeout,
    #[serde(rename = "healthcheck-retries")]
    #[strum(serialize = "healthcheck-retries")]
    HealthRetries,
}

impl Setting {
    pub fn field(self) -> Field {
        Field::setting(self.into_str())
    }

    /// Returns whether the setting decides where traffic goes.
    pub fn routes(self) -> bool {
        matches!(self, Self::Port | Self::Protocol | Self::TargetPort)
    }

    /// Returns this setting's value in `settings`, as text.
    pub fn get(self, settings: &Settings) -> String {
        let check = &settings.healthcheck;
        match self {
            Self::Name => settings.name.clone(),
            Self::Description => settings.description.clone(),
            Self::Port => settings.port.to_string(),
            Self::Protocol => settings.protocol.to_string(),
            Self::TargetPort => settings.target_port.to_string(),
            Self::Strategy => settings.strategy.clone(),
            Self::HealthMode => check.mode.clone(),
            Self::HealthPort => check.port.to_string(),
            Self::HealthUri => check.uri.clone(),
            Self::HealthInterval => check.interval.to_string(),
            Self::HealthTimeout => check.timeout.to_string(),
            Self::HealthRetries => check.retries.to_string(),
        }
    }

    /// Sets this setting in `settings`. A value that [`Self::get`] could not have returned changes
    /// nothing.
    pub fn set(self, settings: &mut Settings, value: &str) {
        fn put<T: std::str::FromStr>(field: &mut T, value: &str) {
            if let Ok(value) = value.parse() {
                *field = value;
            }
        }

        let check = &mut settings.healthcheck;
        match self {
            Self::Name => put(&mut settings.name, value),
            Self::Description => put(&mut settings.description, value),
            Self::Port => put(&mut settings.port, value),
            Self::Protocol => put(&mut settings.protocol, value),
            Self::TargetPort => put(&mut settings.target_port, value),
            Self::Strategy => put(&mut settings.strategy, value),
            Self::HealthMode => put(&mut check.mode, value),
            Self::HealthPort => put(&mut check.port, value),
            Self::HealthUri => put(&mut check.uri, value),
            Self::HealthInterval => put(&mut check.interval, value),
            Self::HealthTimeout => put(&mut check.timeout, value),
            Self::HealthRetries => put(&mut check.retries, value),
        }
    }
}
