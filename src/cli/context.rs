//! What every command works with: settings, the cloud, the cluster and the ledger.

use std::sync::Arc;

use super::{Error, Result, args::Global};
use crate::{cloud::Cloud, config::Config, provider::Provider};

pub struct Context {
    pub global: Global,
    config: Arc<Config>,
}

impl Context {
    pub fn new(global: Global) -> Result<Self> {
        if let Some(directory) = &global.directory {
            std::env::set_current_dir(directory).map_err(|error| {
                Error::new(format!("cannot change to {}: {}", directory.display(), error.kind()))
            })?;
        }
        let mut config = Config::default();
        config.cluster = global.cluster.clone().unwrap_or(config.cluster);
        config.vpc = global.vpc.as_deref().map(Into::into).or(config.vpc);
        Ok(Self { global, config: config.into() })
    }

    /// `lbctl.toml`, overridden by `LBCTL_*` variables and by flags.
    pub fn config(&self) -> Arc<Config> {
        self.config.clone()
    }

    /// For work that reads or writes the cluster's name in tags.
    pub fn cluster_name(&self) -> Result<&str> {
        match self.config.cluster.as_str() {
            "" => Err(Error::new("the cluster's name is needed to tell its resources from others")
                .hint("pass --cluster NAME, set LBCTL_CLUSTER, or put cluster = \"NAME\" in lbctl.toml")),
            name => Ok(name),
        }
    }

    pub async fn cloud(&self) -> Result<Arc<dyn Cloud>> {
        Err(Error::new("no cloud is built in yet"))
    }

    pub async fn provider(&self) -> Result<Arc<dyn Provider>> {
        Err(Error::new("no provider is built in yet"))
    }
}
