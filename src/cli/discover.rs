//! Implements `lbctl discover`, which lists what exists and can repair its tags.

use clap::ValueEnum;

use super::{
    ApplySession, Context, LedgerBackend, Result, Status,
    args::{Confirm, Format, TerraformState, examples},
    plan, terminal,
};
use crate::{
    aws::{AwsProvider, iac, observe::observe},
    discover,
    discover::{Listing, ListingInputs},
    engine::{Options, PlanInputs, Request},
    k8s::Objects,
    ledger::Records,
    model::{LedgerId, Makers},
    reconcile::{Call, Plan},
    report,
};

#[derive(Debug, clap::Args)]
#[command(after_help = examples(&[
    "lbctl discover",
    "lbctl discover --terraform-state terraform.tfstate -o json",
    "lbctl discover --cluster prod --fix-tags",
]))]
#[command(mut_arg("yes", |yes| yes.requires("fix_tags")))]
pub struct Args {
    /// Mend the cluster's tag faults, and print the change that makes that last
    #[arg(long)]
    fix_tags: bool,
    /// Show the repairs and stop
    #[arg(long, requires = "fix_tags")]
    dry_run: bool,
    /// How to print the result. Repairs that are carried out print text
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    format: ListFormat,
    #[command(flatten)]
    confirm: Confirm,
    #[command(flatten)]
    terraform: TerraformState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum ListFormat {
    Text,
    Json,
}

pub async fn run(args: Args, context: &Context) -> Result<Status> {
    let makers = iac::terraform::makers(&args.terraform.or_configured(&context.config()))?;
    let is_json = args.format == ListFormat::Json;
    if !args.fix_tags {
        // A listing must work without a cluster, so it connects only to one that was named.
        let ledger_backend = if context.cluster_name().is_ok() {
            context.configured_ledger_backend().await?
        } else {
            None
        };
        let records = match ledger_backend {
            Some(ledger_backend) => context.records(ledger_backend).await?,
            None => Records::empty(LedgerId::not_yet_known()),
        };
        let listing = list(context, &makers, &records).await?;
        terminal::print(if is_json {
            report::listing::json(&listing)
        } else {
            report::listing::text(&listing)
        })?;
        return Ok(Status::Done);
    }
    context.require_aws("--fix-tags")?;
    context.cluster_name()?;
    let ledger_backend = match context.configured_ledger_backend().await? {
        None if context.rehearsal().is_none() && context.cluster().await.is_ok() => {
            LedgerBackend::Cluster
        }
        named => named.unwrap_or(LedgerBackend::Files),
    };
    let planner = async |records: &Records| repairs(context, &makers, records).await;
    if args.dry_run {
        let repairs = planner(&context.records(ledger_backend).await?).await?;
        plan::print(&repairs, if is_json { Format::Json } else { Format::Text })?;
        return Ok(Status::of(&repairs));
    }
    let yes = args.confirm.yes;
    ApplySession { context, command: "discover", ledger_backend, yes, max_deletes: 0 }
        .run(planner)
        .await
}

async fn list(context: &Context, makers: &Makers, records: &Records) -> Result<Listing> {
    records.require_all_readable()?;
    let config = context.config();
    let inputs = ListingInputs { config: &config, makers, id_index: records.by_id() };
    if let Some(exoscale) = context.exoscale()? {
        return Ok(inputs.list_exoscale_zone(&exoscale.capture().await?));
    }
    Ok(observe(&*context.aws_api()?, &config, |observed| Ok(inputs.list(observed))).await?)
}

async fn repairs(context: &Context, makers: &Makers, records: &Records) -> Result<Plan> {
    let request = Request {
        goals: [].into(),
        objects: Objects::default(),
        options: Options { fix_tags: true, ..Options::default() },
        makers: makers.clone(),
        now: jiff::Timestamp::now().as_second(),
    };
    let problems = list(context, makers, records).await?.faults;
    let inputs = PlanInputs { config: &context.config(), request: &request, records };
    Ok(discover::plan_repairs(&AwsProvider::new(context.aws_api()?), inputs, problems)
        .await?
        .map_calls(Call::Aws))
}
