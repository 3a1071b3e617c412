//! Values as people write them. What is ambiguous is refused, never guessed.

use std::{collections::HashSet, time::Duration};

use crate::Rate;

pub(super) fn rate(text: &str) -> Result<Rate, String> {
    let text = scalar(text).to_lowercase();
    if text == "unlimited" {
        return Ok(Rate::unlimited());
    }
    let expected = "expected zero or more a second, such as 0.5, 1_000 or 30/min, or `unlimited`";
    let (amount, unit) = text.split_once('/').unwrap_or((&text, "s"));
    let seconds = match unit.trim() {
        "s" | "sec" | "second" => 1.0,
        "m" | "min" | "minute" => 60.0,
        "h" | "hour" => 3600.0,
        _ => return Err(expected.to_owned()),
    };
    let amount = digits(amount).parse::<f64>().ok().filter(|n| *n >= 0.0);
    // `abs` is for -0.
    Ok(Rate::per_second(amount.ok_or(expected)?.abs() / seconds))
}

pub(super) fn count(text: &str) -> Result<usize, String> {
    let count = digits(scalar(text)).parse().ok().filter(|n| *n >= 1);
    count.ok_or_else(|| "expected a whole number of at least 1, such as 8 or 1_000".to_owned())
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    // Case is kept, because to humantime `M` is a month. Nobody means that here.
    let text = digits(scalar(text));
    let duration = humantime::parse_duration(&text).ok();
    let duration = duration.filter(|_| !text.contains('M'));
    duration.ok_or_else(|| "expected a time with its unit, such as 500ms, 1.5 s or 2m".to_owned())
}

pub(super) fn keys(text: &str) -> Result<HashSet<String>, String> {
    let text = text.trim();
    let bracketed = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
    let mut keys = HashSet::new();
    for key in bracketed.unwrap_or(unquote(text)).split(',').map(unquote) {
        if key.contains(['"', '\'', '[', ';', '\n']) || key.contains(" #") {
            return Err(
                "expected keys with commas between them and no comment after them; \
                        for keys with punctuation in them, use an array in a TOML file"
                    .to_owned(),
            );
        }
        keys.extend((!key.is_empty()).then(|| key.to_owned()));
    }
    Ok(keys)
}

/// Takes off spaces, and one pair of quotes that encloses the whole.
pub(super) fn unquote(text: &str) -> &str {
    let text = text.trim();
    let within = |(open, close): (char, char)| {
        let inner = text.strip_prefix(open)?.strip_suffix(close)?;
        (!inner.contains(close)).then_some(inner)
    };
    let quotes = [('"', '"'), ('\'', '\''), ('“', '”')];
    quotes.into_iter().find_map(within).unwrap_or(text)
}

/// A `.properties` file has no comments after values, but people write them, and no number has a `#`.
fn scalar(text: &str) -> &str {
    unquote(text.split('#').next().unwrap_or(text))
}

fn digits(text: &str) -> String {
    text.trim().replace('_', "")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn rates_are_read_as_people_write_them() {
        for (text, per_second) in [
            ("0", 0.0),
            (" \"1_000\" # peak", 1000.0),
            ("0.5/s", 0.5),
            ("30 / min", 0.5),
            ("1e3", 1000.0),
            ("Unlimited", f64::INFINITY),
        ] {
            assert_eq!(rate(text), Ok(Rate::per_second(per_second)), "{text}");
        }
        for bad in ["", "-1", "nan", "1,000", "1 000", "5/ms", "fast"] {
            assert!(rate(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_count_is_whole_and_positive() {
        assert_eq!(count("'1_000'"), Ok(1000));
        for bad in ["", "0", "-1", "1.000", "1,000", "99999999999999999999"] {
            assert!(count(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_duration_needs_its_unit() {
        for (text, millis) in [("500ms", 500), ("1.5 s", 1500), ("1m 1s", 61_000), ("0", 0)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for bad in ["", "500", "-1s", "1,5 s", "5M"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn keys_are_split_at_commas() {
        let both = HashSet::from(["a".to_owned(), "b c".to_owned()]);
        for text in ["a, b c,", "\"a,b c\"", "\"a\", \"b c\"", "['a', \"b c\"]"] {
            assert_eq!(keys(text).as_ref(), Ok(&both), "{text}");
        }
        assert_eq!(keys(" "), Ok(HashSet::new()));
        for bad in ["a # abuse", "a; b", "[a, b", "\"a,b\", c"] {
            assert!(keys(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #[test]
        fn any_text_gives_a_usable_value_or_an_error(
            text in "([-_.,/#\"“” ]|[0-9]{1,20}|e|s|ms|y|inf|nan){0,6}",
        ) {
            prop_assert!(rate(&text).ok().is_none_or(|rate| rate.check().is_ok()));
            prop_assert_ne!(count(&text), Ok(0));
            prop_assert!(keys(&text).ok().is_none_or(|keys| !keys.contains("")));
            prop_assert!(duration(&text).is_err() || text.contains(char::is_numeric));
        }
    }
}
