//! Holds the test cases for TLS listeners and their certificates.

use super::{
    super::{
        account::Outcome,
        requests::{create_listener, forward_to},
    },
    LabAccount,
};
use crate::{
    aws::model::{Alpn, Arn, ListenerSettings, MutualTls, Protocol, Tls, Write},
    cloud::ErrorKind::Refused,
};

fn certificate(name: &str) -> Arn {
    format!("arn:aws:acm:us-east-1:123456789012:certificate/{name}").into()
}

fn with_tls(alpn: Alpn, target_group: &Arn) -> ListenerSettings {
    let policy = "ELBSecurityPolicy-TLS13-1-2-2021-06".into();
    let tls = Tls { certificate: certificate("main"), policy, alpn, mutual_tls: None };
    ListenerSettings { tls: Some(tls), ..forward_to(target_group, Protocol::Tls) }
}

impl LabAccount<'_> {
    /// Returns the listener, which ends up with TLS.
    pub(super) async fn a_listener_can_start_and_stop_using_tls(&self, on: &Arn) -> Outcome<Arn> {
        let (account, cloud) = (&self.account, self.account.cloud);
        let main = account.create_target_group("main", Protocol::Tcp).await?;
        let next = account.create_target_group("next", Protocol::Tcp).await?;
        let tcp = forward_to(&main, Protocol::Tcp);
        let arn = account.create(create_listener(on, 443, tcp.clone())).await?;
        let forward = [(main.clone(), 1), (next, 0)].into();
        for settings in [
            with_tls(Alpn::Http2Preferred, &main),
            ListenerSettings { forward, sticky: true, ..tcp },
            with_tls(Alpn::Http2Only, &main),
            with_tls(Alpn::None, &main),
        ] {
            let listener = arn.clone();
            account.write(Write::ModifyListener { listener, settings: settings.clone() }).await?;
            assert_eq!(cloud.listeners(on).await?[0].settings, settings);
        }
        cloud.attributes(&arn).await.expect_err("a TLS listener has no attributes");
        Ok(arn)
    }

    pub(super) async fn certificates_can_be_added_and_removed(&self, on: &Arn) -> Outcome {
        let add =
            |name| Write::AddCertificate { listener: on.clone(), certificate: certificate(name) };
        let remove = |name| Write::RemoveCertificate {
            listener: on.clone(),
            certificate: certificate(name),
        };
        self.account.refuses(Refused, remove("main")).await?;
        for write in [add("old"), add("new"), add("new"), add("other"), remove("old")] {
            self.account.write(write).await?;
        }
        let left = ["new", "other"].map(certificate).into();
        assert_eq!(self.account.cloud.certificates(on).await?, left);
        Ok(())
    }

    pub(super) async fn mutual_tls_is_kept(&self, load_balancer: &Arn) -> Outcome {
        let account = &self.account;
        let target_group = account.create_target_group("mutual", Protocol::Tcp).await?;
        let mut settings = with_tls(Alpn::None, &target_group);
        settings.tls.as_mut().unwrap().mutual_tls = Some(MutualTls {
            mode: "verify".into(),
            trust_store: Some(
                "arn:aws:elasticloadbalancing:us-east-1:123456789012:truststore/clients/1".into(),
            ),
            ignore_expiry: Some(false),
            advertise_ca_names: None,
            identity_filters: Vec::new(),
        });
        let arn = account.create(create_listener(load_balancer, 8443, settings.clone())).await?;
        let listeners = account.cloud.listeners(load_balancer).await?;
        assert_eq!(
            listeners.into_iter().find(|found| found.arn == arn).unwrap().settings,
            settings
        );
        Ok(())
    }
}
