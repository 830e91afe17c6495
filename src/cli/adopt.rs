//! Implements `lbctl adopt`, which gives a Service a load balancer that already exists.

use clap::builder::NonEmptyStringValueParser as NonEmpty;

use super::{
    ApplySession, Context, Error, Job, Result, Status,
    args::{Confirm, DryRun, Input, NoWait, Planning, examples, keyword},
    handover, plan, suggest,
};
use crate::{
    aws::model::{Arn, ArnKind},
    engine::{Adoption, Goal},
    ledger::OnDelete,
    model::ServiceId,
};

#[derive(Debug, clap::Args)]
#[command(after_help = examples(&[
    "lbctl adopt --nlb edge",
    "lbctl adopt --nlb edge --service shop/web --dry-run",
    "lbctl adopt --nlb edge -f service.yaml --no-tags",
    "lbctl adopt -A --dry-run",
    "lbctl adopt --nlb k8s-shop-web-0a1b2c3d4e --service shop/web --owned --take-over",
]))]
#[command(mut_arg("all", |all| all.help("Every Service in the cluster that names a load balancer or has an [[adopt]] block").conflicts_with_all(["nlb", "from_service"])))]
#[command(mut_arg("no_wait", |flag| flag.requires("take_over")))]
pub struct Args {
    /// The load balancer, unless the Service or its [[adopt]] block names one. With no Service named, lbctl finds one by its tags or prints one that fits
    #[arg(long, value_name = "ARN|ID|NAME", value_parser = NonEmpty::new(), required_unless_present_any = ["all", "services", "files"])]
    nlb: Option<String>,
    /// Manage the whole load balancer. Without this it is shared, and lbctl manages only what it adds
    #[arg(long)]
    owned: bool,
    /// What happens to an owned load balancer when its Service is deleted [default: retain]
    #[arg(long, value_name = "POLICY", requires = "owned", value_parser = keyword::<OnDelete>())]
    on_delete: Option<OnDelete>,
    /// Take the Service over from the controller that manages it now
    #[arg(long)]
    take_over: bool,
    #[command(flatten)]
    wait: NoWait,
    /// Move the ports that this other Service uses
    #[arg(long, value_name = "NAMESPACE/NAME")]
    from_service: Option<ServiceId>,
    #[command(flatten)]
    dry: DryRun,
    #[command(flatten)]
    confirm: Confirm,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    planning: Planning,
}

pub async fn run(mut args: Args, context: &Context) -> Result<Status> {
    if let Some(nlb) = &args.nlb {
        check_arn(nlb, context).await?;
        let Input { files, services, .. } = &mut args.input;
        if files.is_empty() && services.is_empty() && context.config().files.is_empty() {
            let Some(service) = suggest::service_for(nlb, context).await? else {
                return Ok(Status::Done);
            };
            services.push(service);
        }
    } else {
        context.require_aws("adopt without --nlb")?;
    }
    let is_fleet = args.nlb.is_none();
    let goal = Goal::Adopt(Adoption {
        load_balancer: args.nlb,
        is_declared: false,
        owned: args.owned.then(|| args.on_delete.unwrap_or(OnDelete::Retain)),
        take_over: args.take_over,
        from_service: args.from_service,
    });
    let max_deletes = args.planning.limit.max_deletes;
    let mut job = Job::new(context, args.input, args.planning, goal)?;
    job.plan_request.options.no_wait = args.wait.no_wait;
    if let Some(format) = args.dry.format() {
        let plan = job.preview().await?;
        plan::print(&plan, format)?;
        plan::remind_of_terraform(&plan, context);
        return Ok(Status::of(&plan));
    }

    let session = ApplySession {
        context,
        command: "adopt",
        ledger_backend: job.ledger_backend().await?,
        yes: args.confirm.yes,
        max_deletes,
    };
    if is_fleet && let Some(status) = handover::run_take_overs(session, &job).await? {
        return Ok(status);
    }
    handover::run(session, job).await
}

/// Fails if `text` is an ARN that names no Network Load Balancer of this account and region.
async fn check_arn(text: &str, context: &Context) -> Result<()> {
    if !text.starts_with("arn:") {
        return Ok(());
    }
    context.require_aws("an ARN")?;
    let arn = Arn::from(text);
    let what = match arn.kind() {
        Some(ArnKind::NetworkLoadBalancer) => return check_account_and_region(&arn, context).await,
        Some(ArnKind::OtherLoadBalancer) => "an Application, Gateway or Classic Load Balancer",
        Some(ArnKind::Listener) => "a listener",
        Some(ArnKind::TargetGroup) => "a target group",
        None => "no load balancer",
    };
    Err(Error::new(format!("{arn} names {what}, and --nlb takes a Network Load Balancer")).hint(
        "a Network Load Balancer's ARN ends in :loadbalancer/net/NAME/ID; `lbctl discover` lists \
         them",
    ))
}

async fn check_account_and_region(arn: &Arn, context: &Context) -> Result<()> {
    let here = context.aws_api()?.account().await?;
    let elsewhere = |what: &str, there: &str, here: &str| {
        Error::new(format!("{arn} is in {what} {there}, and lbctl is working in {here}"))
    };
    match (arn.region().unwrap_or_default(), arn.account().unwrap_or_default()) {
        (region, _) if region != here.region => Err(elsewhere("region", region, &here.region)
            .hint(format!("if the cluster is there too, pass --region {region}"))),
        (_, account) if account != here.id => Err(elsewhere("account", account, &here.id)
            .hint("choose that account's credentials with --profile")),
        _ => Ok(()),
    }
}
