//! Implements `lbctl guard`, which checks a Terraform plan or a change set against what Services use.

use std::{collections::BTreeSet, io, path::PathBuf};

use super::{Context, Error, LedgerBackend, Result, Status, args::examples, terminal};
use crate::{
    aws::{
        AwsProvider, Reader,
        iac::{
            cloudformation::change_set::ChangeSet, path_guard, planned::PlannedChange,
            terraform::guard::SavedPlan,
        },
        observe::Reads,
    },
    k8s::{manifest, objects::Objects},
    ledger::Records,
    model::{Finding, LedgerId, join},
    report::{
        self, counted,
        style::{BOLD, paint, visible},
    },
    source::Source,
};

#[derive(Debug, clap::Args)]
#[command(after_help = examples(&[
    "terraform show -json saved.tfplan | lbctl guard - --context prod",
    "lbctl guard plan.json --state .lbctl",
    "aws cloudformation describe-change-set --include-property-values --change-set-name ARN | lbctl guard -",
]))]
pub struct Args {
    /// The JSON of a saved Terraform plan or of a CloudFormation change set, or - for standard input
    #[arg(value_name = "PLAN.json")]
    plan: PathBuf,
}

enum Planned {
    Terraform(SavedPlan),
    CloudFormation(ChangeSet),
}

pub async fn run(args: Args, context: &Context) -> Result<Status> {
    context.require_aws("guard")?;
    let source = match args.plan.to_str() {
        Some("-") => Source::read("standard input", io::stdin()),
        _ => Source::open(&args.plan),
    };
    let source = source.map_err(|error| {
        let error = Error::from(error);
        if args.plan.is_file() || args.plan.as_os_str() == "-" {
            error.hint(
                "guard reads JSON; for a saved plan, run `terraform show -json FILE | lbctl guard -`",
            )
        } else {
            error
        }
    })?;
    let planned = if ChangeSet::is_in(&source) {
        Planned::CloudFormation(ChangeSet::read(&source)?)
    } else {
        Planned::Terraform(SavedPlan::read(&source)?)
    };
    let ledger_backend =
        context.configured_ledger_backend().await?.unwrap_or(LedgerBackend::Cluster);
    let records = read_ledger(context, ledger_backend).await?;
    let (mut findings, changes) = match &planned {
        Planned::Terraform(plan) => (plan.check(&records), plan.changes()),
        Planned::CloudFormation(change_set) => (change_set.check(&records), change_set.changes()),
    };

    let mut not_judged = Vec::new();
    if changes.iter().any(|change| !change.edits.is_empty()) {
        let more = check_edits(context, ledger_backend, &records, &changes, &mut not_judged).await;
        // A resource that is blocked already needs no second blocker.
        let blocked =
            Vec::from_iter(findings.iter().filter_map(|finding| finding.resource.maker.clone()));
        findings.extend(more.into_iter().filter(|finding| {
            finding.resource.maker.as_ref().is_none_or(|maker| !blocked.contains(maker))
        }));
    }
    let unknown = Vec::from_iter(
        changes.iter().filter(|change| !change.is_understood).map(PlannedChange::name),
    );
    if !unknown.is_empty() {
        not_judged.push(format!(
            "what {} would do to traffic, because lbctl does not understand the resource type or \
             an argument, or a value is not known yet: {}",
            counted(unknown.len(), "change"),
            join(unknown)
        ));
    }

    for finding in &findings {
        terminal::print(report::text::finding(finding).join("\n") + "\n\n")?;
    }
    let summary = format!(
        "Checked {} against {} in the {} ledger: {}.",
        counted(changes.len(), "change"),
        counted(records.services().count(), "Service"),
        if ledger_backend == LedgerBackend::Cluster { "cluster's" } else { "local" },
        counted(findings.len(), "blocker"),
    );
    let not_judged = if not_judged.is_empty() { vec!["nothing".to_owned()] } else { not_judged };
    terminal::print(
        not_judged
            .iter()
            .map(|what| format!("Not judged: {}.\n", visible(what)))
            .collect::<String>()
            + &paint(BOLD, summary)
            + "\n",
    )?;
    Ok(if findings.is_empty() { Status::Done } else { Status::Blocked })
}

async fn read_ledger(context: &Context, backend: LedgerBackend) -> Result<Records> {
    let records = context
        .records_or_hint(backend, "for a ledger in files, name its directory with --state")
        .await?;
    // Without a ledger every plan would pass, which is worse than failing.
    if records.ledger == LedgerId::not_yet_known() {
        return Err(Error::new(
            "no ledger was found, so lbctl cannot tell which resources Services use",
        )
        .hint("name its directory with --state, or its cluster with --context"));
    }
    records.require_all_readable()?;
    Ok(records)
}

/// Checks the edits as far as AWS and the Services can be read, and notes what that leaves out.
async fn check_edits(
    context: &Context,
    backend: LedgerBackend,
    records: &Records,
    changes: &[PlannedChange],
    not_judged: &mut Vec<String>,
) -> Vec<Finding> {
    let config = context.config();
    let objects = read_objects(context, backend, records).await.unwrap_or_default();
    if records.services().any(|service| !objects.services.contains_key(service)) {
        not_judged.push(
            "the attributes that Services ask for and lbctl did not set, because some Services \
             could not be read"
                .to_owned(),
        );
    }
    let mut findings = path_guard::check_attributes(&config, records, &objects, changes);
    let checking = async {
        let provider = AwsProvider::new(context.aws_api()?);
        let reader = Reader::new(&provider).with_reads(Reads::IfAllowed);
        let account = provider.api.account().await?;
        let here = crate::ledger::Location { account: account.id, region: account.region };
        if let Some(location) = records
            .by_owner
            .values()
            .filter_map(|record| record.location.as_ref())
            .find(|location| **location != here)
        {
            return Err(Error::new(format!(
                "the ledger is for {location}, but the credentials are for another account or \
                 region"
            )));
        }
        Result::Ok(path_guard::check_paths(&reader, &config, records, &objects, changes).await?)
    };
    match checking.await {
        Ok((on_paths, denials)) => {
            findings.extend(on_paths);
            let actions = BTreeSet::from_iter(denials.into_iter().map(|denial| denial.action));
            not_judged.extend((!actions.is_empty()).then(|| {
                format!(
                    "parts of the paths from clients to pods, because AWS denied {}",
                    join(actions)
                )
            }));
        }
        Err(error) => not_judged.push(format!(
            "the paths from clients to pods, because AWS could not be read ({})",
            error.message()
        )),
    }
    findings
}

async fn read_objects(
    context: &Context,
    backend: LedgerBackend,
    records: &Records,
) -> Result<Objects> {
    let files = &context.config().files;
    if backend == LedgerBackend::Files {
        return Ok(if files.is_empty() { Objects::default() } else { manifest::load(files)? });
    }
    let cluster = context.cluster().await?;
    let mut objects = cluster.services().await?;
    // The nodes only help to find the security groups of pods, so the check goes on without them.
    cluster.add_backends(&mut objects, &records.services().cloned().collect()).await.ok();
    Ok(objects)
}
