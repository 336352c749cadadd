//! JSON Web Tokens in compact form (RFC 7515), and the keys that check them (RFC 7517).

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use coracle_api::json::{self, Json};
use rcgen::PublicKeyData;
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, KeyPair, RsaKeyPair, RsaPublicKeyComponents, UnparsedPublicKey};
use serde_json::{Value, json};

use crate::Error;

/// What [`Token::is_signed_by`] can check.
pub const ALGORITHMS: [&str; 8] = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384"];

enum Pair {
    Elliptic(EcdsaKeyPair),
    Rsa(RsaKeyPair),
}

impl Pair {
    /// With its public half, as a JSON Web Key.
    fn new(key: &rcgen::KeyPair) -> Result<(Self, Value), &'static str> {
        let (der, algorithm) = (key.serialize_der(), &signature::ECDSA_P256_SHA256_FIXED_SIGNING);
        // Kubernetes' controller manager names the keys of the tokens that it signs in the same way.
        let id = BASE64.encode(crate::sha256(&key.subject_public_key_info()));
        if let Ok(pair) = EcdsaKeyPair::from_pkcs8(algorithm, &der, &SystemRandom::new()) {
            let [x, y] = [1..33, 33..65].map(|half| BASE64.encode(&pair.public_key().as_ref()[half]));
            let public = json!({"use": "sig", "kty": "EC", "kid": id, "crv": "P-256", "alg": "ES256", "x": x, "y": y});
            return Ok((Self::Elliptic(pair), public));
        }
        let pair = RsaKeyPair::from_pkcs8(&der).map_err(|_| "a key for tokens must be ECDSA P-256 or RSA")?;
        let RsaPublicKeyComponents::<Vec<u8>> { n, e } = pair.public().into();
        let public = json!({"use": "sig", "kty": "RSA", "kid": id, "alg": "RS256", "n": BASE64.encode(n), "e": BASE64.encode(e)});
        Ok((Self::Rsa(pair), public))
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, ring::error::Unspecified> {
        match self {
            Self::Elliptic(pair) => Ok(pair.sign(&SystemRandom::new(), message)?.as_ref().to_vec()),
            Self::Rsa(pair) => {
                let mut signature = vec![0; pair.public().modulus_len()];
                pair.sign(&signature::RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signature)
                    .map(|()| signature)
            }
        }
    }
}

/// The key that signs tokens.
pub struct SigningKey {
    pair: Pair,
    /// As JSON Web Keys: its own public half, and then those of its predecessors, whose tokens still count.
    pub trusted: Vec<Value>,
}

impl SigningKey {
    pub(crate) fn new(key: &rcgen::KeyPair, former: &[rcgen::KeyPair]) -> Result<Self, &'static str> {
        let (pair, public) = Pair::new(key)?;
        let former = former.iter().map(|key| Pair::new(key).map(|(_, public)| public));
        Ok(Self { pair, trusted: [Ok(public)].into_iter().chain(former).collect::<Result<_, _>>()? })
    }

    pub fn sign(&self, claims: &Value) -> Result<String, Error> {
        let header = json!({"alg": self.trusted[0]["alg"], "kid": self.trusted[0]["kid"]});
        let signed = [&header, claims].map(|part| BASE64.encode(json::to_bytes(part))).join(".");
        let signature = self.pair.sign(signed.as_bytes()).map_err(|_| Error::NoRandomness)?;
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }
}

/// A token that is well formed. Nothing in it counts until its signature is checked.
pub struct Token<'a> {
    pub header: Value,
    pub claims: Value,
    signed: &'a str,
    signature: Vec<u8>,
}

impl<'a> Token<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (signed, signature) = text.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let object = |part| serde_json::from_slice(&BASE64.decode(part).ok()?).ok().filter(Value::is_object);
        // A critical extension must be understood, and none is.
        let header = object(header).filter(|header| header["crit"].is_null())?;
        Some(Self { header, claims: object(claims)?, signed, signature: BASE64.decode(signature).ok()? })
    }

    /// `key` is a JSON Web Key.
    pub fn is_signed_by(&self, key: &Value) -> bool {
        let number = |name: &str| BASE64.decode(key[name].text().trim_end_matches('=')).unwrap_or_default();
        let rsa = |parameters| {
            let modulus: Vec<_> = number("n").into_iter().skip_while(|byte| *byte == 0).collect();
            let key = RsaPublicKeyComponents { n: modulus, e: number("e") };
            key.verify(parameters, self.signed.as_bytes(), &self.signature).is_ok()
        };
        let curve = |algorithm| {
            let point = [vec![4], number("x"), number("y")].concat();
            UnparsedPublicKey::new(algorithm, point).verify(self.signed.as_bytes(), &self.signature).is_ok()
        };
        match (self.header["alg"].text(), key["kty"].text(), key["crv"].text()) {
            _ if !matches!(key["use"].text(), "" | "sig") => false,
            ("RS256", "RSA", _) => rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            ("RS384", "RSA", _) => rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
            ("RS512", "RSA", _) => rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
            ("PS256", "RSA", _) => rsa(&signature::RSA_PSS_2048_8192_SHA256),
            ("PS384", "RSA", _) => rsa(&signature::RSA_PSS_2048_8192_SHA384),
            ("PS512", "RSA", _) => rsa(&signature::RSA_PSS_2048_8192_SHA512),
            ("ES256", "EC", "P-256") => curve(&signature::ECDSA_P256_SHA256_FIXED),
            ("ES384", "EC", "P-384") => curve(&signature::ECDSA_P384_SHA384_FIXED),
            _ => false,
        }
    }
}

/// A claim that is one string or a list of them, such as `aud`.
pub fn one_or_many(claim: &Value) -> impl Iterator<Item = &str> {
    claim.as_str().into_iter().chain(claim.items().iter().filter_map(Value::as_str))
}

/// Whether `now`, in seconds, lies between the claims `nbf` and `exp`. The latter is required.
pub fn check_lifetime(claims: &Value, now: i64) -> Result<(), &'static str> {
    const CLOCK_SKEW: f64 = 60.0;
    if claims["exp"].as_f64().is_none_or(|expiry| now as f64 > expiry + CLOCK_SKEW) {
        Err("token has expired")
    } else if claims["nbf"].as_f64().is_some_and(|start| (now as f64) < start - CLOCK_SKEW) {
        Err("token is not valid yet")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key() -> SigningKey {
        SigningKey::new(&crate::keys::generate().unwrap(), &[]).unwrap()
    }

    #[test]
    fn a_signature_holds_for_one_key_header_and_payload() {
        let (own, other) = (key(), key());
        let text = own.sign(&json!({"sub": "ada"})).unwrap();
        let token = Token::parse(&text).unwrap();
        assert!(token.is_signed_by(&own.trusted[0]) && !token.is_signed_by(&other.trusted[0]));
        for (index, part) in [(0, r#"{"alg":"none"}"#), (1, r#"{"sub":"root"}"#), (2, "")] {
            let mut parts: Vec<_> = text.split('.').map(String::from).collect();
            parts[index] = BASE64.encode(part);
            assert!(!Token::parse(&parts.join(".")).unwrap().is_signed_by(&own.trusted[0]), "part {index}");
        }
    }

    #[test]
    fn a_token_lives_from_its_start_to_its_expiry() {
        let claims = json!({"nbf": 1000, "exp": 2000});
        let lives = [900, 950, 2050, 2100].map(|now| check_lifetime(&claims, now).is_ok());
        assert_eq!(lives, [false, true, true, false]);
        assert!(check_lifetime(&json!({}), 0).is_err());
    }
}
