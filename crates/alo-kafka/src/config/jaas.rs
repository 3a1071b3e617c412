//! Takes the user name and password out of Java's `sasl.jaas.config`.

use super::java::Translation;

const MALFORMED: &str = "expected `…LoginModule required username=\"…\" password=\"…\";`, \
                         with a \\ as the last character of each line but the last";

pub(super) fn credentials(text: &str) -> Translation {
    let mut rest = text;
    let module = token(&mut rest).ok_or(MALFORMED)?;
    match module.rsplit('.').next() {
        Some("PlainLoginModule" | "ScramLoginModule") => {}
        Some(other) if other.ends_with("LoginModule") => {
            return Err(
                "only PlainLoginModule and ScramLoginModule can be translated: \
                        give librdkafka's own `sasl.*` settings instead",
            );
        }
        _ => return Err(MALFORMED),
    }
    let _control_flag = token(&mut rest).ok_or(MALFORMED)?;

    let (mut username, mut password) = (None, None);
    while !matches!(rest.trim(), "" | ";") {
        let option = token(&mut rest).ok_or(MALFORMED)?;
        rest = rest.trim_start().strip_prefix('=').ok_or(MALFORMED)?;
        let value = token(&mut rest).ok_or(MALFORMED)?;
        match option.as_str() {
            "username" => username = Some(value),
            "password" => password = Some(value),
            "tokenauth" if value == "true" => return Err("librdkafka has no delegation tokens"),
            _ => {}
        }
    }
    Ok(vec![
        ("sasl.username", username.ok_or(MALFORMED)?),
        ("sasl.password", password.ok_or(MALFORMED)?),
    ])
}

/// Takes a word, or a string in either kind of quotes, off the front of `rest`.
fn token(rest: &mut &str) -> Option<String> {
    let text = rest.trim_start();
    let mut chars = text.chars();
    let Some(quote @ ('"' | '\'')) = chars.next() else {
        let end = text.find(|c: char| c.is_whitespace() || c == '=' || c == ';');
        let (word, after) = text.split_at(end.unwrap_or(text.len()));
        *rest = after;
        return (!word.is_empty()).then(|| word.to_owned());
    };
    let mut string = String::new();
    loop {
        string.push(match chars.next()? {
            c if c == quote => break,
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                c => c,
            },
            c => c,
        });
    }
    *rest = chars.as_str();
    Some(string)
}
