//! Defines the forms that an annotation's value can have.

use std::{
    collections::BTreeMap,
    marker::PhantomData,
    net::{Ipv4Addr, Ipv6Addr},
};

use ipnet::{IpNet, Ipv6Net};
use strum::VariantArray;

use crate::{
    aws::model::{
        AddressType, AllocationId, Alpn, Arn, Dialect, HealthProtocol, Peer, Reference, Scheme,
        Switch, TargetType,
    },
    ledger::OnDelete,
    model::{ParseError, join},
};

/// The syntax of an annotation's value, with its parser.
pub trait Form {
    type Value;

    /// Describes the valid values. The text follows "is not" in a message, and also appears in
    /// docs/annotations.md.
    fn describe() -> String;

    /// Returns the value if `text` is valid. `text` has no space around it.
    fn read(text: &str) -> Option<Self::Value>;

    fn parse(text: &str, _: Dialect) -> Result<Self::Value, ParseError> {
        Self::read(text.trim()).ok_or_else(|| ParseError::new(text.trim(), Self::describe()))
    }
}

macro_rules! forms {
    ($($form:ty => $value:ty, $description:expr, $read:expr;)+) => {$(
        impl Form for $form {
            type Value = $value;

            fn describe() -> String {
                $description.into()
            }

            fn read(text: &str) -> Option<$value> {
                let read: fn(&str) -> Option<$value> = $read;
                read(text)
            }
        }
    )+};
}

macro_rules! keyword_forms {
    ($($name:ty),+) => {
        forms! { $($name => Self, format!("one of {}", join(Self::VARIANTS)), |text| text.parse().ok();)+ }
    };
}

keyword_forms!(AddressType, Alpn, Dialect, Scheme, Switch);

/// Any text, even an empty one.
pub struct Anything;
/// Text that is not empty.
pub struct Text;
/// The literal value `*`.
pub struct Star;
/// The name of a new load balancer.
pub struct Name;
/// The ARN of one certificate.
pub struct Certificate;
/// The id of a managed prefix list.
pub struct PrefixList;
/// An IPv6 prefix for source NAT, or `auto_assigned`.
pub struct NatPrefix;
/// A number of reserved capacity units.
pub struct Capacity;
/// The path of an HTTP health check.
pub struct Path;
/// The HTTP codes that pass a health check.
pub struct SuccessCodes;

pub const AUTO_ASSIGNED: &str = "auto_assigned";

forms! {
    Anything => String, "text", |text| Some(text.to_owned());
    Text => String, "text that is not empty", |text| (!text.is_empty()).then(|| text.to_owned());
    bool => bool, "true or false", flag;
    Star => (), "\"*\"", |text| (text == "*").then_some(());
    TargetType => Self, "one of instance, ip", |text| {
        text.parse().ok().filter(|target_type| *target_type != Self::Alb)
    };
    OnDelete => Self, "one of delete, retain, in any letter case", |text| text.to_lowercase().parse().ok();
    HealthProtocol => Self, "one of TCP, HTTP, HTTPS", |text| text.to_uppercase().parse().ok();
    Name => String,
        "a name of 1 to 32 letters, digits and inner hyphens that does not start with internal-",
        |text| (is_name(text) && !text.starts_with("internal-")).then(|| text.to_owned());
    Reference => Self, "a load balancer's ARN or name", |text| match Arn::from(text) {
        arn if arn.kind().is_some() => Some(Self::Arn(arn)),
        _ => is_name(text).then(|| Self::Name(text.to_owned())),
    };
    Certificate => Arn, "a certificate's ARN", |text| {
        Some(Arn::from(text)).filter(|arn| arn.account().is_some() && is_one_certificate(arn))
    };
    AllocationId => Self, "an id that starts with eipalloc-",
        |text| is_id(text, "eipalloc-").then(|| text.into());
    PrefixList => Peer, "an id that starts with pl-",
        |text| is_id(text, "pl-").then(|| Peer::PrefixList(text.into()));
    IpNet => Peer, "a CIDR such as 203.0.113.7/32",
        |text| text.parse().ok().map(|cidr: Self| Peer::Cidr(cidr.trunc()));
    Ipv4Addr => Self, "an IPv4 address", |text| text.parse().ok();
    Ipv6Addr => Self, "an IPv6 address", |text| text.parse().ok();
    NatPrefix => String, "auto_assigned or an IPv6 /80", |text| match text.parse::<Ipv6Net>() {
        Ok(prefix) => (prefix.prefix_len() == 80).then(|| prefix.trunc().to_string()),
        Err(_) => (text == AUTO_ASSIGNED).then(|| text.to_owned()),
    };
    Capacity => u32, "CapacityUnits=NUMBER", |text| {
        let (key, units) = text.trim_end_matches(',').split_once('=')?;
        if key.trim() == "CapacityUnits" { units.trim().parse().ok() } else { None }
    };
    Path => String, "a path that starts with /", |text| {
        let fits = text.len() <= 1024 && !text.contains(char::is_whitespace);
        (text.starts_with('/') && fits).then(|| text.to_owned())
    };
    SuccessCodes => String, "HTTP codes from 200 to 599, such as 200,204 or 200-399", success_codes;
}

/// Parses a boolean. It takes the spellings that Go takes, as LBC and the in-tree provider do.
pub fn flag(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

fn is_name(text: &str) -> bool {
    (1..=32).contains(&text.len())
        && text.trim_matches('-') == text
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn is_id(text: &str, prefix: &str) -> bool {
    let rest = text.strip_prefix(prefix).unwrap_or_default();
    !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

fn is_one_certificate(arn: &str) -> bool {
    arn.contains("certificate/") && !arn.contains(char::is_whitespace)
}

fn success_codes(text: &str) -> Option<String> {
    let items: Vec<_> = items(text).map(|item| item.replace(' ', "")).collect();
    let mut codes = items.iter().flat_map(|item| item.splitn(2, '-'));
    let valid = codes.all(|code| Between::<200, 599>::read(code).is_some());
    (valid && !items.is_empty()).then(|| items.join(","))
}

/// A number from `MIN` to `MAX`, inclusive.
pub struct Between<const MIN: u16, const MAX: u16>;

impl<const MIN: u16, const MAX: u16> Form for Between<MIN, MAX> {
    type Value = u16;

    fn describe() -> String {
        format!("a number from {MIN} to {MAX}")
    }

    fn read(text: &str) -> Option<u16> {
        text.parse().ok().filter(|number| (MIN..=MAX).contains(number))
    }
}

/// Values of the form `F`, separated by commas or line breaks.
pub struct List<F>(PhantomData<F>);

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

impl<F: Form> Form for List<F> {
    type Value = Vec<F::Value>;

    fn describe() -> String {
        format!("a list, each item {}", F::describe())
    }

    fn read(text: &str) -> Option<Self::Value> {
        items(text).map(F::read).collect()
    }

    fn parse(text: &str, dialect: Dialect) -> Result<Self::Value, ParseError> {
        items(text).map(|item| F::parse(item, dialect)).collect()
    }
}

/// Pairs of the form `key=value`, separated by commas or line breaks.
pub struct Map;

impl Form for Map {
    type Value = BTreeMap<String, String>;

    fn describe() -> String {
        "a list of key=value".to_owned()
    }

    fn read(text: &str) -> Option<Self::Value> {
        Self::parse(text, Dialect::Lbc).ok()
    }

    fn parse(text: &str, dialect: Dialect) -> Result<Self::Value, ParseError> {
        let pair = |(key, value): (String, Option<String>)| match (key.trim(), value) {
            ("", None) => None,
            ("", Some(value)) => Some(Err(ParseError::new(&format!("={value}"), "key=value"))),
            (key, None) if dialect == Dialect::Lbc => Some(Err(ParseError::new(key, "key=value"))),
            (key, value) => Some(Ok((key.to_owned(), value.unwrap_or_default().trim().to_owned()))),
        };
        split_pairs(text, dialect).into_iter().filter_map(pair).collect()
    }
}

/// Returns each item's text before and after its first `=`. Only LBC treats the backslash as an
/// escape.
fn split_pairs(text: &str, dialect: Dialect) -> Vec<(String, Option<String>)> {
    let mut pairs = Vec::new();
    let (mut key, mut value) = (String::new(), None::<String>);
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        match letter {
            ',' | '\n' => pairs.push((std::mem::take(&mut key), value.take())),
            '=' if value.is_none() => value = Some(String::new()),
            '\\' if dialect == Dialect::Lbc => {
                value.as_mut().unwrap_or(&mut key).extend(letters.next());
            }
            _ => value.as_mut().unwrap_or(&mut key).push(letter),
        }
    }
    pairs.push((key, value));
    pairs
}
