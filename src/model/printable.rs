//! Makes other people's text safe to print. Annotations and tags can hold any character, and an
//! annotation can be 256 KiB long.

use std::borrow::Cow;

/// A report or an Event quotes at most this many characters of a text. The limit is longer than any
/// value that AWS accepts.
pub const LONGEST_TEXT: usize = 2000;

/// Returns whether a character can control a terminal, start a new line or reorder nearby text.
pub fn needs_escape(character: char) -> bool {
    let is_line_break = matches!(character, '\u{2028}' | '\u{2029}');
    let is_bidirectional_control = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    character.is_control() || is_line_break || is_bidirectional_control
}

/// Replaces each character that [`needs_escape`] with its escape sequence, such as `\n`.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Cuts the middle out of text that has more than `limit` characters. Both ends stay, because a
/// message names its subject first and its cause last.
pub fn shortened(text: &str, limit: usize) -> Cow<'_, str> {
    let length = text.chars().count();
    if length <= limit {
        return text.into();
    }
    let kept_at_each_end = limit.saturating_sub(1) / 2;
    let start: String = text.chars().take(kept_at_each_end).collect();
    let end: String = text.chars().skip(length - kept_at_each_end).collect();
    format!("{start}…{end}").into()
}

/// Returns the text as one line of at most [`LONGEST_TEXT`] characters.
pub fn one_line(text: &str) -> String {
    shortened(&visible(text), LONGEST_TEXT).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_breaks_and_bidirectional_controls_are_escaped() {
        let text = "a\nb\u{2028}c\u{202e}d\u{2066}é";
        assert_eq!(visible(text), r"a\nb\u{2028}c\u{202e}d\u{2066}é");
    }

    #[test]
    fn long_text_keeps_both_ends() {
        assert_eq!(shortened("éabcdefgé", 9), "éabcdefgé");
        assert_eq!(shortened("éabcdefgé", 5), "éa…gé");
    }
}
