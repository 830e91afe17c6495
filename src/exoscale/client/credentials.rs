//! Loads API keys and signs requests. A signature proves a key without sending its secret.

use std::{fmt, fs, path::PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::Sha256;

use super::setup_error;
use crate::cloud::Result;

const KEY: &str = "EXOSCALE_API_KEY";
const SECRET: &str = "EXOSCALE_API_SECRET";
const FILE: &str = "EXOSCALE_API_CREDENTIALS_FILE";

/// The place from which credentials are taken.
#[derive(Debug, Clone)]
pub enum Source {
    Fixed(Credentials),
    /// The file is read for each request, so that a rotated key takes effect without a restart.
    File(PathBuf),
}

impl Source {
    pub fn from_environment(variable: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        match (variable(KEY), variable(SECRET), variable(FILE)) {
            (Some(api_key), Some(api_secret), _) => {
                Ok(Self::Fixed(Credentials { api_key, api_secret }))
            }
            (Some(_), None, _) => Err(setup_error(format!("{KEY} is set, but {SECRET} is not"))),
            (None, Some(_), _) => Err(setup_error(format!("{SECRET} is set, but {KEY} is not"))),
            (None, None, Some(path)) => Ok(Self::File(path.into())),
            (None, None, None) => Err(setup_error(format!(
                "no Exoscale credentials: set {KEY} and {SECRET}, or {FILE}"
            ))),
        }
    }

    /// Returns the credentials to use for the next request.
    pub fn current(&self) -> Result<Credentials> {
        let path = match self {
            Self::Fixed(credentials) => return Ok(credentials.clone()),
            Self::File(path) => path,
        };
        let file_error = |what: String| setup_error(format!("{} ({FILE}) {what}", path.display()));
        let json =
            fs::read(path).map_err(|error| file_error(format!("cannot be read: {error}")))?;
        // serde's own message may quote the secret.
        serde_json::from_slice(&json)
            .map_err(|_| file_error("is not a JSON object with api_key and api_secret".into()))
    }
}

/// An API key and its secret. The `Debug` output shows neither.
#[derive(Clone, Deserialize)]
pub struct Credentials {
    api_key: String,
    api_secret: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

impl Credentials {
    /// Returns the `Authorization` header of a request that has no query.
    pub fn sign(&self, method: &str, path: &str, body: &str, expires: i64) -> Result<String> {
        let mut mac = Hmac::<Sha256>::new_from_slice(self.api_secret.trim().as_bytes())
            .map_err(|_| setup_error("the Exoscale API secret cannot be used as a key"))?;
        // The two empty lines stand for the query and the signed headers.
        mac.update(format!("{method} {path}\n{body}\n\n\n{expires}").as_bytes());
        let signature = STANDARD.encode(mac.finalize().into_bytes());
        let key = self.api_key.trim();
        Ok(format!("EXO2-HMAC-SHA256 credential={key},expires={expires},signature={signature}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source(variables: &[(&str, &str)]) -> Result<Source> {
        Source::from_environment(&|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned())
        })
    }

    fn header(source: &Source) -> Result<String> {
        source.current()?.sign("GET", "/v2/load-balancer", "", 1_700_000_000)
    }

    #[test]
    fn signs_as_exoscale_specifies() {
        assert_eq!(
            header(&source(&[(KEY, "EXOkey"), (SECRET, "secret")]).unwrap()).unwrap(),
            "EXO2-HMAC-SHA256 credential=EXOkey,expires=1700000000,\
             signature=Yv2Wvd7HAlsuPOPRAvYVaxhavF7lrApY3zOdcjrZDzI="
        );
    }

    #[test]
    fn half_a_key_is_an_error_and_not_a_reason_to_try_the_file() {
        let error = source(&[(KEY, "EXOkey"), (FILE, "keys.json")]).unwrap_err();
        assert_eq!(error.to_string(), "EXOSCALE_API_KEY is set, but EXOSCALE_API_SECRET is not");
    }

    #[test]
    fn a_rotated_file_takes_effect_at_once() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let source = source(&[(FILE, file.path().to_str().unwrap())]).unwrap();
        for key in ["EXOfirst", "EXOsecond"] {
            fs::write(&file, format!(r#"{{"api_key": "{key}", "api_secret": "s"}}"#)).unwrap();
            assert!(header(&source).unwrap().contains(key));
        }
    }

    #[test]
    fn neither_debug_nor_an_error_shows_the_secret() {
        let fixed = source(&[(KEY, "EXOkey"), (SECRET, "hunter2")]).unwrap();
        assert!(!format!("{fixed:?}").contains("hunter2"));

        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, r#""hunter2""#).unwrap();
        let error = Source::File(file.path().into()).current().unwrap_err();
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
}
