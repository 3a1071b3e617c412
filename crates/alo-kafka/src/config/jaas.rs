//! Reads Java's `sasl.jaas.config`.

use std::collections::BTreeMap;

use super::java::Translation;

const MALFORMED: &str = "expected `…LoginModule required name=\"…\" name=\"…\";`, \
                         with a \\ as the last character of each line but the last";

/// The last part of the class's name.
fn module(mut text: &str) -> Option<String> {
    let class = token(&mut text)?;
    class.rsplit('.').next().map(str::to_owned)
}

pub(super) fn is_for_oauth(text: &str) -> bool {
    module(text).is_some_and(|module| module == "OAuthBearerLoginModule")
}

pub(super) fn credentials(text: &str) -> Translation {
    match &*module(text).ok_or(MALFORMED)? {
        "PlainLoginModule" | "ScramLoginModule" => {}
        "Krb5LoginModule" => return Err("it is for Kerberos (GSSAPI), which alo lacks"),
        other if other.ends_with("LoginModule") => {
            return Err(
                "only PlainLoginModule, ScramLoginModule and OAuthBearerLoginModule can be \
                 translated: give librdkafka's own `sasl.*` settings, or use `Kafka::oauth`",
            );
        }
        _ => return Err(MALFORMED),
    }
    let mut options = options(text)?;
    if options.get("tokenauth").is_some_and(|it| it == "true") {
        return Err("librdkafka has no delegation tokens");
    }
    let incomplete = "expected the options `username=\"…\"` and `password=\"…\"`, with a \\ as \
                      the last character of each line but the last";
    let mut take = |option| options.remove(option).ok_or(incomplete);
    Ok(vec![
        ("sasl.username", take("username")?),
        ("sasl.password", take("password")?),
    ])
}

pub(super) fn options(mut rest: &str) -> Result<BTreeMap<String, String>, &'static str> {
    let _module = token(&mut rest).ok_or(MALFORMED)?;
    let _control_flag = token(&mut rest).ok_or(MALFORMED)?;
    let mut options = BTreeMap::new();
    while !matches!(rest.trim(), "" | ";") {
        let option = token(&mut rest).ok_or(MALFORMED)?;
        rest = rest.trim_start().strip_prefix('=').ok_or(MALFORMED)?;
        options.insert(option, token(&mut rest).ok_or(MALFORMED)?);
    }
    Ok(options)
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
