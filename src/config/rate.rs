//! Defines the setting that says how much of AWS's default rate limits lbctl may use.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::model::ParseError;

/// A factor from 0.01 to 1000 by which lbctl multiplies AWS's default rate limits.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "f64")]
pub struct Rate(f64);

impl Rate {
    pub fn factor(self) -> f64 {
        self.0
    }
}

impl Default for Rate {
    fn default() -> Self {
        Self(1.0)
    }
}

fn invalid(text: &str) -> ParseError {
    ParseError::new(text, "a rate from 0.01 to 1000, where 1 is AWS's default limit")
}

impl TryFrom<f64> for Rate {
    type Error = ParseError;

    fn try_from(factor: f64) -> Result<Self, ParseError> {
        let valid = (0.01..=1000.0).contains(&factor);
        valid.then_some(Self(factor)).ok_or_else(|| invalid(&factor.to_string()))
    }
}

impl FromStr for Rate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.parse::<f64>().map_err(|_| invalid(text))?.try_into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_that_would_stop_or_break_the_limiter_is_refused() {
        for text in ["0", "-1", "NaN", "inf", "1e-300", "fast", ""] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
        assert_eq!("0.5".parse(), Ok(Rate(0.5)));
    }
}
