//! What every command works with: settings, the cloud, the cluster and the ledger.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use tokio::sync::OnceCell;

use super::{Error, Result, args::Global, rehearsal::Rehearsal, terminal};
use crate::{
    aws,
    aws::api::{AwsApi, Observer, SdkApi},
    config,
    config::{Config, ProviderKind},
    exoscale::ExoscaleProvider,
    k8s::Cluster,
    ledger::{Candidate, Ledger, Locked, Records},
    reconcile::{Provider, Reconciler},
};

const DEFAULT_STATE: &str = ".lbctl";
/// How long a command waits for another writer of the ledger.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

/// Which ledger a command uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LedgerBackend {
    Files,
    Cluster,
}

/// It connects to nothing until it is asked to.
pub struct Context {
    config: Arc<Config>,
    rehearsal: Option<Rehearsal>,
    /// One client, so that all calls share one rate limiter.
    aws: OnceLock<Arc<SdkApi>>,
    cluster: OnceCell<Cluster>,
}

impl Context {
    pub fn new(global: Global) -> Result<Self> {
        if let Some(directory) = &global.directory {
            std::env::set_current_dir(directory).map_err(|error| {
                Error::new(format!(
                    "cannot change to {}: {}",
                    directory.display(),
                    terminal::cause(&error)
                ))
            })?;
        }
        let nearby = Some(Path::new(config::FILE_NAME)).filter(|path| path.exists());
        let file = global.config.as_deref().or(nearby).map(Config::load).transpose()?;
        let config = global.over(file.unwrap_or_default());
        let rehearsal = config.snapshot.as_ref().map(|file| Rehearsal::of(file, &state(&config)));
        let rehearsal = rehearsal.transpose()?;
        Ok(Self {
            config: config.into(),
            rehearsal,
            aws: OnceLock::new(),
            cluster: OnceCell::new(),
        })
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

    /// Present with a snapshot. Neither the real ledger nor the cluster may be written then.
    pub fn rehearsal(&self) -> Option<&Rehearsal> {
        self.rehearsal.as_ref()
    }

    /// Fails on another cloud. `what` is a command or a flag.
    pub fn needs_aws(&self, what: &str) -> Result<()> {
        match self.config.provider {
            ProviderKind::Aws => Ok(()),
            other => Err(Error::new(format!("{what} is for AWS, and the provider is {other}"))
                .hint("for AWS, pass --provider aws")),
        }
    }

    /// Present if it is the provider.
    pub fn exoscale(&self) -> Result<Option<ExoscaleProvider>> {
        Ok(match (self.config.provider, &self.rehearsal) {
            (ProviderKind::Aws, _) => None,
            (ProviderKind::Exoscale, None) => Some(ExoscaleProvider::new(&self.config)),
            (ProviderKind::Exoscale, Some(rehearsal)) => {
                Some(ExoscaleProvider::offline(rehearsal.exoscale()?))
            }
        })
    }

    pub fn cloud(&self) -> Result<Arc<dyn AwsApi>> {
        self.needs_aws("this command")?;
        Ok(match &self.rehearsal {
            Some(rehearsal) => Arc::new(rehearsal.cloud()?),
            None => self.aws.get_or_init(|| Arc::new(SdkApi::new(&self.config, None))).clone(),
        })
    }

    /// Each call reads a snapshot afresh, since another command may have gone on with its rehearsal.
    pub fn reconciler(&self) -> Result<Reconciler> {
        let provider = match self.exoscale()? {
            Some(exoscale) => Provider::Exoscale(exoscale),
            None => Provider::Aws(aws::AwsProvider::new(self.cloud()?)),
        };
        Ok(Reconciler::new(provider, self.config()))
    }

    /// Does the same, and tells `observer` of every call to AWS. It must be the first use of the cloud.
    pub fn observed_reconciler(&self, observer: Arc<dyn Observer>) -> Result<Reconciler> {
        self.aws.get_or_init(|| Arc::new(SdkApi::new(&self.config, Some(observer))));
        self.reconciler()
    }

    pub async fn cluster(&self) -> Result<&Cluster> {
        let connect = || Cluster::connect(self.config.context.as_deref());
        Ok(self.cluster.get_or_try_init(connect).await?)
    }

    /// The ledger that the settings or the working directory point to, for a command that takes
    /// no Service. An empty directory, which a failed apply leaves, does not hide the cluster's.
    pub async fn configured_ledger_backend(&self) -> Result<Option<LedgerBackend>> {
        if self.config.context.is_some() {
            return Ok(Some(LedgerBackend::Cluster));
        }
        let is_meant = self.config.state.is_some() || {
            let records = self.records(LedgerBackend::Files).await?;
            !(records.by_owner.is_empty() && records.unreadable.is_empty())
        };
        Ok(is_meant.then_some(LedgerBackend::Files))
    }

    /// Reads the ledger without locking it.
    pub async fn records(&self, ledger_backend: LedgerBackend) -> Result<Records> {
        let ledger = match self.rehearsal.as_ref().and_then(Rehearsal::ledger) {
            Some(copy) => copy,
            None => self.real_ledger(ledger_backend).await?,
        };
        Ok(ledger.read().await?)
    }

    /// The same, with a way out for when the cluster's cannot be read.
    pub async fn records_or_hint(
        &self,
        ledger_backend: LedgerBackend,
        hint: &str,
    ) -> Result<Records> {
        let hinted = |error: Error| {
            if ledger_backend == LedgerBackend::Cluster { error.hint(hint) } else { error }
        };
        self.records(ledger_backend).await.map_err(hinted)
    }

    /// The caller must unlock it, or other writers of a cluster's ledger wait for a lease to end.
    pub async fn lock(&self, ledger_backend: LedgerBackend, command: &str) -> Result<Locked> {
        let real = self.real_ledger(ledger_backend).await?;
        let ledger = match &self.rehearsal {
            Some(rehearsal) => rehearsal.begin(&real).await?,
            None => real,
        };
        let on_wait =
            |holder: &str| terminal::note(format!("Waiting for {holder} to unlock {ledger}"));
        Ok(ledger.lock(&Candidate::command(command, LOCK_PATIENCE), &on_wait).await?)
    }

    async fn real_ledger(&self, ledger_backend: LedgerBackend) -> Result<Ledger> {
        Ok(match ledger_backend {
            LedgerBackend::Files => Ledger::in_directory(state(&self.config)),
            LedgerBackend::Cluster => {
                Ledger::in_cluster(self.cluster().await?, &self.config.ledger_namespace)
            }
        })
    }
}

fn state(config: &Config) -> PathBuf {
    config.state.clone().unwrap_or_else(|| DEFAULT_STATE.into())
}
