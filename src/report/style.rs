//! Colour, and keeping other people's text from driving the terminal.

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

/// Text on one line, in a style that the output stream drops where it cannot be shown.
pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", visible(&text.to_string()))
}

/// Text of several lines, each after the first indented.
pub fn hanging(text: &str, indent: usize) -> String {
    let lines: Vec<_> = text.trim_end().lines().map(visible).collect();
    lines.join(&format!("\n{:indent$}", ""))
}
