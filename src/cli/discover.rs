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
    k8s::{Objects, manifest},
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
    "lbctl discover --generate-config >> lbctl.toml",
]))]
#[command(mut_arg("yes", |yes| yes.requires("fix_tags")))]
pub struct Args {
    /// Correct the cluster's wrong tags, and print the matching change for Terraform or CDK
    #[arg(long)]
    fix_tags: bool,
    /// Print an [[adopt]] block for each Service that has targets in a load balancer, and a comment for each other listener
    #[arg(long, conflicts_with_all = ["fix_tags", "format"])]
    generate_config: bool,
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
    if args.generate_config {
        return generate_config(context, &makers).await;
    }
    if !args.fix_tags {
        let (objects, records) = match read_cluster(context).await {
            Ok(read) => read,
            // A listing must work without a cluster, unless one was named.
            Err(error) if context.config().context.is_none() => {
                terminal::dim_note(format!(
                    "lbctl could not read the cluster, so it lists only the Services that tags or \
                     a local ledger name: {}",
                    error.message()
                ));
                (Objects::default(), local_records(context).await?)
            }
            Err(error) => return Err(error),
        };
        let listing = list(context, &makers, &objects, &records).await?;
        terminal::print(if is_json {
            report::listing::json(&listing)
        } else {
            report::listing::text(&listing)
        })?;
        if !is_json {
            terminal::legend(report::listing::LEGEND);
        }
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

/// Returns the Services, the bindings and the ledger, from where `plan` would read them.
async fn read_cluster(context: &Context) -> Result<(Objects, Records)> {
    let config = context.config();
    if config.context.is_none() && !config.files.is_empty() {
        return Ok((manifest::load(&config.files)?, local_records(context).await?));
    }
    let cluster = context.cluster().await?;
    let mut objects = cluster.services().await?;
    objects.bindings = cluster.all_bindings().await?;
    let ledger_backend = context.configured_ledger_backend().await?;
    let records = match context.records(ledger_backend.unwrap_or(LedgerBackend::Cluster)).await {
        Err(error) if ledger_backend.is_none() => {
            terminal::dim_note(format!(
                "The ledger could not be read, so adoptions without tags may be missing: {}",
                error.message()
            ));
            Records::empty(LedgerId::not_yet_known())
        }
        records => records?,
    };
    Ok((objects, records))
}

async fn local_records(context: &Context) -> Result<Records> {
    // A record names its users by the cluster's name.
    if context.cluster_name().is_ok() {
        context.records(LedgerBackend::Files).await
    } else {
        Ok(Records::empty(LedgerId::not_yet_known()))
    }
}

async fn generate_config(context: &Context, makers: &Makers) -> Result<Status> {
    context.require_aws("--generate-config")?;
    let ((objects, records), config) = (read_cluster(context).await?, context.config());
    records.require_all_readable()?;
    let inputs = ListingInputs::new(&config, makers, &records, &objects);
    let generated =
        observe(&*context.aws_api()?, &config, |observed| Ok(inputs.generate_config(observed)))
            .await?;
    terminal::print(generated.to_toml()?)?;
    terminal::note(format!(
        "Printed {}. Each one lets a Service use listeners, so read them before you commit them. \
         `lbctl plan -A` shows what they will do.",
        report::counted(generated.blocks.len(), "block")
    ));
    if objects.live
        && config.cluster_id.is_none()
        && let Ok(id) = context.cluster().await?.uid().await
    {
        terminal::note(format!(
            "To make clones of this cluster ignore them, put cluster-id = \"{id}\" at the top of the file."
        ));
    }
    Ok(Status::Done)
}

async fn list(
    context: &Context,
    makers: &Makers,
    objects: &Objects,
    records: &Records,
) -> Result<Listing> {
    records.require_all_readable()?;
    let config = context.config();
    let inputs = ListingInputs::new(&config, makers, records, objects);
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
    let problems = list(context, makers, &request.objects, records).await?.faults;
    let inputs = PlanInputs { config: &context.config(), request: &request, records };
    Ok(discover::plan_repairs(&AwsProvider::new(context.aws_api()?), inputs, problems)
        .await?
        .map_calls(Call::Aws))
}
