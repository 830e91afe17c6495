//! Colours text, and escapes control characters so that untrusted text cannot control the terminal.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};

pub use crate::model::printable::visible;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// Returns the text on one line and in a style. The output stream drops the style where it cannot
/// be shown.
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", visible(&text.to_string()))
}

/// Indents every line of the text but the first.
pub fn hanging_indent(text: &str, indent: usize) -> String {
    let lines: Vec<_> = text.trim_end().lines().map(visible).collect();
    lines.join(&format!("\n{:indent$}", ""))
}
