//! `coracle token`, and the running server's side of it.

use anyhow::{Context, ensure};
use base64::prelude::*;
use coracle_api::json::Json;
use coracle_api::types::core::v1::Secret;
use coracle_api::{Key, Typed, time};
use coracle_client::{DeleteOptions, Verb};
use coracle_remote::JoinToken;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::admin::{self, Place, Request};
use crate::server::Running;
use crate::table::{columns, relative, row};

const KIND: &str = "bootstrap.kubernetes.io/token";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    place: Place,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand, Serialize, Deserialize)]
pub enum Command {
    /// Make a token with which agents can join for a while, and print it
    Create {
        /// Such as abcdef.0123456789abcdef [default: a random one]
        token: Option<String>,
        /// How long it works; 0 for ever
        #[arg(long, default_value = "24h", value_parser = seconds)]
        ttl: i64,
        /// What it is for
        #[arg(long, default_value = "")]
        description: String,
        /// More groups for whoever uses it with the API; each begins with system:bootstrappers:
        #[arg(long, value_delimiter = ',')]
        groups: Vec<String>,
    },
    /// Show those tokens, without their secrets
    List {
        #[arg(short, long, default_value = "text", value_parser = ["text", "json"])]
        output: String,
    },
    /// End them, by id or whole. Nodes that have joined stay
    Delete {
        #[arg(required = true)]
        tokens: Vec<String>,
    },
    /// Replace the server's own token, and print the new one. Nodes that have joined stay
    Rotate {
        /// [default: a random one]
        #[arg(long)]
        new_token: Option<String>,
    },
    /// Print a random token for `create`, without storing it
    Generate,
}

fn seconds(text: &str) -> Result<i64, &'static str> {
    // Rounding down would make a short life an endless one.
    let rounded_up = |life: time::SignedDuration| life.as_secs().saturating_add(life.subsec_nanos().signum().into());
    let parsed = (text == "0").then_some(0).or_else(|| text.parse().ok().map(rounded_up));
    parsed.filter(|seconds| (0..=1 << 32).contains(seconds)).ok_or("write a duration such as 2h, or 0")
}

fn generate() -> String {
    let letters: String = (0..22).filter_map(|_| char::from_digit(rand::random_range(0..36), 36)).collect();
    format!("{}.{}", &letters[..6], &letters[6..22])
}

pub fn run(Options { place, command }: Options) -> anyhow::Result<()> {
    crate::print(match command {
        Command::Generate => generate() + "\n",
        command => admin::ask::<String>(&place.options()?, &Request::Token(command))?,
    })
}

fn key_of(id: &str) -> Key {
    Key::new("kube-system", &format!("bootstrap-token-{id}"))
}

/// Returns what to print.
pub async fn answer(server: &Running, command: Command) -> anyhow::Result<String> {
    let client = server.client();
    match command {
        Command::Generate => Ok(generate() + "\n"),
        Command::Create { token, ttl, description, mut groups } => {
            let token = token.unwrap_or_else(generate);
            let is_part = |part: &str, length| {
                part.len() == length && part.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
            };
            let parts = token.split_once('.').filter(|(id, secret)| is_part(id, 6) && is_part(secret, 16));
            let (id, secret) = parts.context(
                "a token is 6 lower-case letters or digits, a dot, and 16 more; `coracle token generate` makes one",
            )?;
            ensure!(
                groups.iter().all(|it| it.starts_with("system:bootstrappers:")),
                "each of --groups must begin with system:bootstrappers:"
            );
            groups.push(coracle_agents::BOOTSTRAP_GROUP.into());
            let mut data = json!({
                "token-id": id, "token-secret": secret, "description": description, "auth-extra-groups": groups.join(","),
                "usage-bootstrap-authentication": "true",
            });
            data.put("expiration", json!((ttl > 0).then(|| time::format(time::after(time::now(), ttl)))));
            let key = key_of(id);
            let object =
                json!({"metadata": {"name": *key.name, "namespace": *key.namespace}, "type": KIND, "stringData": data});
            client.call(coracle_client::Request::create(Secret::resource(), object)).await?;
            Ok(server.tokens.long_form(&token) + "\n")
        }
        Command::List { output } => {
            let (all, _) =
                client.list(Secret::resource(), &format!("metadata.namespace=kube-system,type={KIND}")).await?;
            list(&Vec::from_iter(all.iter().map(|secret| describe(&secret.value()))), output == "json")
        }
        Command::Delete { tokens } => {
            for token in tokens {
                let whole = token.parse::<JoinToken>().map_err(anyhow::Error::msg)?.secret;
                let id = whole.split('.').next().unwrap_or_default();
                let request = coracle_client::Request::new(
                    Secret::resource(),
                    &key_of(id),
                    Verb::Delete(DeleteOptions::default()),
                );
                client.call(request).await.context("cannot delete the token; `coracle token list` shows the ids")?;
            }
            Ok(String::new())
        }
        Command::Rotate { new_token } => {
            let secret = new_token
                .unwrap_or_else(coracle_pki::new_secret)
                .parse::<JoinToken>()
                .map_err(anyhow::Error::msg)?
                .secret;
            ensure!(
                server.options.join.token()?.is_none(),
                "the token is set in the server's configuration; change it there and restart"
            );
            if let Some(etcd) = &server.etcd {
                let shared = etcd.read_shared(&crate::server::cluster_secret(&server.options)?).await?;
                etcd.write_shared(&secret, shared.context("etcd has lost the cluster")?, false).await?;
            }
            server.tokens.adopt(&secret).with_context(|| format!("the token is now {secret}, but cannot be saved"))?;
            Ok(server.tokens.long_form(&format!("server:{secret}\n")))
        }
    }
}

fn describe(secret: &Value) -> Value {
    let text = |name: &str| {
        String::from_utf8_lossy(&BASE64_STANDARD.decode(secret["data"][name].text()).unwrap_or_default()).into_owned()
    };
    json!({"id": text("token-id"), "expires": time::parse(&text("expiration")), "description": text("description"), "groups": text("auth-extra-groups")})
}

fn list(all: &[Value], as_json: bool) -> anyhow::Result<String> {
    let cells = |it: &Value| {
        let expires = time::parse(it["expires"].text()).map_or("never".into(), relative);
        row(&[it["id"].text(), &expires, &it["description"].text().replace(char::is_control, " ")])
    };
    let table = columns([row(&["ID", "EXPIRES", "DESCRIPTION"])].into_iter().chain(all.iter().map(cells)));
    Ok(if as_json { serde_json::to_string_pretty(all)? + "\n" } else { table })
}

#[test]
fn only_a_life_of_zero_is_endless() {
    assert_eq!(["0", "500ms", "2h", "-1ms"].map(|text| seconds(text).ok()), [Some(0), Some(1), Some(7200), None]);
}
