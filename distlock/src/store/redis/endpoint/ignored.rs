//! The parts of a URL that the `redis` crate passes over in silence. Each gets a warning, since
//! honouring it would split a fleet in mid-upgrade and refusing it would stop one that works.
//!
//! No message here shows a value, or a name that may be a piece of a password.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use redis::{ConnectionAddr, ConnectionInfo};

use crate::error::{Error, Result};

/// What the crate reads from a query, by exactly these names.
const READ_FOR_A_HOST: &[&str] = &["protocol"];
const READ_FOR_A_SOCKET: &[&str] = &["protocol", "db", "user", "pass"];

/// How other clients turn TLS on or off, in lower case and without separators.
#[rustfmt::skip]
const TLS_SWITCHES: [&str; 17] = [
    "ssl", "tls", "sslmode", "tlsmode", "usessl", "usetls", "enablessl", "enabletls", "sslenabled",
    "tlsenabled", "requiressl", "requiretls", "starttls", "secure", "encrypt", "encrypted",
    "encryption",
];
/// How the words in the names of their other TLS settings start.
const TLS_WORDS: [&str; 10] = [
    "ssl",
    "tls",
    "mtls",
    "cert",
    "cacert",
    "cafile",
    "insecure",
    "verify",
    "skipverify",
    "rejectunauthorized",
];

/// Warns of what `node` lacks of `url`. `among_hosts` are options from a list of hosts.
///
/// # Errors
///
/// `Config` if the URL asks for TLS in a way that is ignored, and a password would be sent.
pub(super) fn check(
    url: &str,
    among_hosts: &[&str],
    node: &ConnectionInfo,
    has_other_password: bool,
) -> Result<()> {
    let Some(url) = redis::parse_redis_url(url) else { return Ok(()) };
    let (query, fragment) = (url.query().unwrap_or_default(), url.fragment().unwrap_or_default());
    let login = node.redis_settings();
    let is_plain = matches!(node.addr(), ConnectionAddr::Tcp(..));
    let is_socket = matches!(node.addr(), ConnectionAddr::Unix(_));

    let loosely = [query, fragment].into_iter().flat_map(|text| text.split(['&', ';', ',', '?']));
    let wishes = Vec::from_iter(loosely.chain(among_hosts.iter().copied()).map(Parameter::read));
    if is_plain && (login.password().is_some() || has_other_password) && ask_for_tls(&wishes) {
        return Err(Error::config(
            "the URL has a TLS option, but only its scheme turns TLS on, so the password would be \
             sent in plain text; start it with rediss:// (or rediss+cluster://, \
             rediss+sentinel://), or remove the option",
        ));
    }

    if is_socket && url.has_host() && url.authority() != "localhost" {
        tracing::warn!(
            "the URL's credentials and port before the socket's path are ignored; write \
             ?user=..&pass=.."
        );
    }
    if login.username().is_some_and(|user| user != "default") && login.password().is_none() {
        tracing::warn!("the URL's user has no password and is ignored; the default user is in use");
    }
    // An `@` here suggests a password whose `?` or `#` was not encoded.
    let shows_names = !query.contains('@') && !fragment.contains('@');
    let in_query = query.split('&').filter(|text| !text.is_empty()).map(Parameter::read);
    let read = if is_socket { READ_FOR_A_SOCKET } else { READ_FOR_A_HOST };
    let (honoured, mut ignored) = (in_query.clone(), Vec::new());
    let mut follows_password = false;
    for (mut parameter, is_in_query) in in_query
        .map(|parameter| (parameter, true))
        .chain(among_hosts.iter().map(|text| (Parameter::read(text), false)))
    {
        parameter.shows_name &= shows_names && !follows_password;
        follows_password |= parameter.is_password();
        if !is_in_query || !read.contains(&&*parameter.name) {
            ignored.push(parameter);
        }
    }
    for name in read {
        let values = honoured.clone().filter(|given| given.name == *name).map(|given| given.value);
        if BTreeSet::from_iter(values).len() > 1 {
            tracing::warn!(parameter = name, "the URL repeats a parameter; the last is in use");
        }
    }
    ignored.retain(|parameter| !parameter.is_so_anyway(node));
    let mut seen = BTreeSet::new();
    for parameter in ignored.iter().filter(|parameter| seen.insert(&parameter.name)) {
        parameter.warn(node);
    }
    // Over TLS the crate honours `#insecure`, and refuses any other.
    if !fragment.is_empty() && (is_plain || is_socket) {
        tracing::warn!("the URL's fragment is ignored; percent-encode a # in a password");
    }
    Ok(())
}

/// A TLS setting counts unless a switch says that there is to be no TLS.
fn ask_for_tls(parameters: &[Parameter]) -> bool {
    let switches = parameters.iter().filter_map(Parameter::tls_switch);
    switches.max().unwrap_or_else(|| parameters.iter().any(Parameter::is_tls_setting))
}

struct Parameter {
    name: String,
    value: String,
    shows_name: bool,
}

impl Parameter {
    fn read(text: &str) -> Self {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-.".contains(letter);
        // A lone word may be a token, and base64 ends in `=`.
        let shows_name = name.chars().all(is_plain) && !value.trim_matches('=').is_empty();
        Self { name: decoded(name), value: decoded(value), shows_name }
    }

    fn folded_name(&self) -> String {
        self.name.replace(['_', '-', '.', ' '], "").to_ascii_lowercase()
    }

    fn value_is(&self, values: &[&str]) -> bool {
        values.iter().any(|value| self.value.eq_ignore_ascii_case(value))
    }

    fn is_password(&self) -> bool {
        ["pass", "pwd", "auth", "token", "secret"]
            .iter()
            .any(|word| self.folded_name().contains(word))
    }

    fn is_database(&self) -> bool {
        ["db", "database", "defaultdatabase"].contains(&&*self.folded_name())
    }

    fn is_off(&self) -> bool {
        self.value_is(&["false", "f", "0", "no", "n", "off", "none", "disable", "disabled"])
    }

    /// Whether it demands TLS, if it is a switch for that.
    fn tls_switch(&self) -> Option<bool> {
        let name = self.folded_name();
        if ["scheme", "transport"].contains(&&*name) && self.value_is(&["tls", "ssl", "rediss"]) {
            return Some(true);
        }
        let allows_plain_text = self.is_off() || self.value_is(&["allow", "prefer", "preferred"]);
        TLS_SWITCHES.contains(&&*name).then_some(!allows_plain_text)
    }

    fn is_tls_setting(&self) -> bool {
        let name = self.name.to_ascii_lowercase();
        let mut words = name.split(['_', '-', '.']);
        words.any(|word| TLS_WORDS.iter().any(|start| word.starts_with(start)))
    }

    /// Whether the rest of the URL has what this asks for.
    fn is_so_anyway(&self, node: &ConnectionInfo) -> bool {
        match (self.tls_switch(), node.addr()) {
            (Some(true), ConnectionAddr::TcpTls { insecure, .. }) => !insecure,
            (Some(false), ConnectionAddr::Tcp(..) | ConnectionAddr::Unix(_)) => self.is_off(),
            _ => self.is_database() && self.value.parse() == Ok(node.redis_settings().db()),
        }
    }

    fn warn(&self, node: &ConnectionInfo) {
        let advice = if self.is_database() {
            format!("database {} is in use", node.redis_settings().db())
        } else if self.tls_switch().is_some() || self.is_tls_setting() {
            "TLS is set by the scheme rediss:// and by ClientBuilder".into()
        } else if self.is_password() || self.folded_name().starts_with("user") {
            "credentials go before the host, or for a socket in ?user=..&pass=..".into()
        } else {
            "settings are made on ClientBuilder".into()
        };
        let parameter = if self.shows_name { &self.name } else { "(not shown)" };
        tracing::warn!(parameter, "a parameter of the URL is ignored; {advice}");
    }
}
