//! `--kube-apiserver-arg name=value`: those of upstream's flags that Coracle has, under upstream's names.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use coracle_apiserver::{AuditFile, AuditPolicy, FlowSettings, OidcSettings, Settings, TokenFile};

use super::arguments::{Given, seconds};

const NAMES: &[&str] = &[
    "anonymous-auth",
    "api-audiences",
    "audit-log-format",
    "audit-log-maxage",
    "audit-log-maxbackup",
    "audit-log-maxsize",
    "audit-log-path",
    "audit-policy-file",
    "default-not-ready-toleration-seconds",
    "default-unreachable-toleration-seconds",
    "enable-bootstrap-token-auth",
    "enable-priority-and-fairness",
    "max-mutating-requests-inflight",
    "max-requests-inflight",
    "oidc-ca-file",
    "oidc-client-id",
    "oidc-groups-claim",
    "oidc-groups-prefix",
    "oidc-issuer-url",
    "oidc-required-claim",
    "oidc-signing-algs",
    "oidc-username-claim",
    "oidc-username-prefix",
    "service-account-extend-token-expiration",
    "service-account-issuer",
    "service-account-jwks-uri",
    "service-account-max-token-expiration",
    "shutdown-delay-duration",
    "token-auth-file",
];

pub struct ApiServerArgs {
    pub access: Settings,
    pub flow: FlowSettings,
    pub audit: Option<(AuditPolicy, AuditFile)>,
    pub toleration_seconds: [u32; 2],
    /// How long the server goes on serving after a signal, while `/readyz` fails.
    pub shutdown_delay: Duration,
}

impl ApiServerArgs {
    /// Reads the files that `arguments` name, and changes nothing.
    pub fn parse(arguments: &[String], cluster_domain: &str) -> anyhow::Result<Self> {
        let parse = || {
            let given = Given::new(arguments, NAMES)?;
            let delay = |text: &str| seconds(text)?.try_into().ok().map(Duration::from_secs);
            let shutdown_delay =
                given.parsed("shutdown-delay-duration", "a duration, such as 10s", delay)?.unwrap_or_default();
            anyhow::Ok(Self {
                access: given.access(cluster_domain)?,
                flow: given.flow()?,
                audit: given.audit()?,
                toleration_seconds: [
                    given.number("default-not-ready-toleration-seconds")?.unwrap_or(300),
                    given.number("default-unreachable-toleration-seconds")?.unwrap_or(300),
                ],
                shutdown_delay,
            })
        };
        parse().context("--kube-apiserver-arg")
    }
}

impl Given<'_> {
    fn access(&self, cluster_domain: &str) -> anyhow::Result<Settings> {
        let usual = Settings::new(cluster_domain);
        let issuers: Vec<_> = self.all("service-account-issuer").map(String::from).collect();
        let issuers = if issuers.is_empty() { usual.issuers } else { issuers };
        let oidc = self.oidc()?;
        let is_distinct = oidc.as_ref().is_none_or(|oidc| !issuers.contains(&oidc.issuer));
        ensure!(is_distinct, "oidc-issuer-url and service-account-issuer must differ");
        let at_least_an_hour = |value: &str| seconds(value).filter(|seconds| (3600..=1 << 32).contains(seconds));
        let https = |value: &str| value.starts_with("https://").then(|| value.to_owned());
        Ok(Settings {
            audiences: self.list("api-audiences").unwrap_or(issuers.clone()),
            issuers,
            jwks_uri: self.parsed("service-account-jwks-uri", "an https:// URL", https)?,
            max_token_seconds: self.parsed(
                "service-account-max-token-expiration",
                "an hour or more, such as 24h",
                at_least_an_hour,
            )?,
            extend_tokens: self.switch("service-account-extend-token-expiration")?.unwrap_or(usual.extend_tokens),
            anonymous: self.switch("anonymous-auth")?.unwrap_or(usual.anonymous),
            bootstrap_tokens: self.switch("enable-bootstrap-token-auth")?.unwrap_or(usual.bootstrap_tokens),
            token_file: self.file("token-auth-file", TokenFile::parse)?.unwrap_or_default(),
            oidc,
        })
    }

    fn oidc(&self) -> anyhow::Result<Option<OidcSettings>> {
        let Some(issuer) = self.text("oidc-issuer-url") else {
            return self.refuse_without("oidc-", "oidc-issuer-url").map(|()| None);
        };
        let username_claim = self.text("oidc-username-claim").unwrap_or("sub".into());
        let required = |pair: &str| {
            let (claim, value) = pair.split_once('=').context("write oidc-required-claim=CLAIM=VALUE")?;
            Ok((claim.to_owned(), value.to_owned()))
        };
        let settings = OidcSettings {
            client_id: self.text("oidc-client-id").unwrap_or_default(),
            authorities: self.file("oidc-ca-file", |pem| Ok(pem.to_vec()))?,
            username_prefix: match self.text("oidc-username-prefix") {
                None if username_claim != "email" => format!("{issuer}#"),
                prefix => prefix.filter(|prefix| prefix != "-").unwrap_or_default(),
            },
            groups_claim: self.text("oidc-groups-claim").unwrap_or_default(),
            groups_prefix: self.text("oidc-groups-prefix").unwrap_or_default(),
            required_claims: self.all("oidc-required-claim").map(required).collect::<anyhow::Result<_>>()?,
            algorithms: self.list("oidc-signing-algs").unwrap_or(vec!["RS256".into()]),
            username_claim,
            issuer,
        };
        settings.check().map(|()| Some(settings))
    }

    fn flow(&self) -> anyhow::Result<FlowSettings> {
        let usual = FlowSettings::default();
        let flow = FlowSettings {
            priority_and_fairness: self.switch("enable-priority-and-fairness")?.unwrap_or(usual.priority_and_fairness),
            max_reads: self.number("max-requests-inflight")?.unwrap_or(usual.max_reads),
            max_writes: self.number("max-mutating-requests-inflight")?.unwrap_or(usual.max_writes),
        };
        ensure!(
            !flow.priority_and_fairness || flow.max_reads + flow.max_writes > 0,
            "max-requests-inflight and max-mutating-requests-inflight are both 0; raise one, or set enable-priority-and-fairness=false"
        );
        Ok(flow)
    }

    fn audit(&self) -> anyhow::Result<Option<(AuditPolicy, AuditFile)>> {
        let Some((path, policy)) = self.text("audit-log-path").zip(self.file("audit-policy-file", AuditPolicy::parse)?)
        else {
            return self.refuse_without("audit-", "both audit-log-path and audit-policy-file").map(|()| None);
        };
        self.parsed("audit-log-format", "json", |format| (format == "json").then_some(()))?;
        let megabytes = self.number("audit-log-maxsize")?.filter(|size| *size > 0).unwrap_or(100);
        let file = AuditFile {
            path: PathBuf::from(path),
            max_bytes: u64::from(megabytes) << 20,
            max_backups: self.number("audit-log-maxbackup")?.unwrap_or(0) as usize,
            max_days: self.number("audit-log-maxage")?.unwrap_or(0),
        };
        Ok(Some((policy, file)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(words: &str) -> anyhow::Result<ApiServerArgs> {
        ApiServerArgs::parse(&words.split(' ').map(String::from).collect::<Vec<_>>(), "cluster.local")
    }

    #[test]
    fn values_are_read_as_upstream_reads_them() {
        let words = "--service-account-issuer=a service-account-issuer=b service-account-max-token-expiration=1h30m0s \
            max-requests-inflight=1 max-requests-inflight=2 oidc-issuer-url=https://id.example oidc-client-id=c";
        let ApiServerArgs { access, flow, .. } = parse(words).unwrap();
        assert_eq!(access.audiences, ["a", "b"]);
        assert_eq!((access.max_token_seconds, flow.max_reads), (Some(5400), 2));
        assert_eq!(access.oidc.unwrap().username_prefix, "https://id.example#");
    }

    #[test]
    fn nothing_is_silently_ignored() {
        for (words, complaint) in [
            ("basic-auth-file=x", "no setting \"basic-auth-file\""),
            ("token-auth-file", "needs a value"),
            ("token-auth-file=/nowhere", "token-auth-file /nowhere: No such file"),
            ("max-requests-inflight=-1", "whole number"),
            ("max-requests-inflight=0 max-mutating-requests-inflight=0", "both 0"),
            ("oidc-client-id=c", "no effect without oidc-issuer-url"),
            ("oidc-issuer-url=http://id.example oidc-client-id=c", "https://"),
            ("oidc-issuer-url=https://id.example oidc-client-id=c oidc-signing-algs=HS256", "not \"HS256\""),
            ("audit-log-path=-", "audit-policy-file"),
            ("service-account-max-token-expiration=10m", "an hour or more"),
        ] {
            let error = format!("{:#}", parse(words).err().unwrap());
            assert!(error.contains(complaint), "{words}: {error}");
        }
    }
}
