//! The proxy variables, which mean what they mean to curl.

use std::net::IpAddr;

use anyhow::Context;
use ureq::http::Uri;
use ureq::{Proxy, ProxyProtocol};

use super::tidy::tidy;

/// The proxy through which `url` is reached, if any. The error does not quote the variable, since it
/// may hold a password.
pub fn for_url(
    url: &Uri,
    lookup: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<Option<Proxy>> {
    let first_set = |names: &[&'static str]| {
        let value = |name| Some(tidy(&lookup(name)?).to_owned()).filter(|it| !it.is_empty());
        names.iter().find_map(|name| Some((*name, value(name)?)))
    };
    let exceptions = first_set(&["no_proxy", "NO_PROXY"]);
    if exceptions.is_some_and(|(_, list)| is_excepted(url.host().unwrap_or_default(), &list)) {
        return Ok(None);
    }
    // HTTP_PROXY in capitals is not read, because a web server may set it from a request's header.
    let names: &[_] = match url.scheme_str() {
        Some("https") => &["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"],
        _ => &["http_proxy", "all_proxy", "ALL_PROXY"],
    };
    let Some((name, address)) = first_set(names) else { return Ok(None) };
    let is_http = |it: &Proxy| matches!(it.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
    let proxy = Proxy::new(&address).ok().filter(is_http);
    proxy.map(Some).with_context(|| format!("{name}: expected a URL such as http://HOST:3128"))
}

fn is_excepted(host: &str, list: &str) -> bool {
    let mut entries = list.split([',', ' ', '\t']);
    match host.trim_matches(['[', ']']).parse() {
        _ if list == "*" => true,
        Ok(address) => entries.any(|entry| is_in_network(address, entry) == Some(true)),
        Err(_) => entries.any(|entry| is_in_domain(host, entry)),
    }
}

fn is_in_domain(host: &str, domain: &str) -> bool {
    let [host, domain] =
        [host, domain].map(|it| format!(".{}", it.trim_matches('.').to_lowercase()));
    host.ends_with(&domain)
}

/// `None` if `network` is neither an address of the same family nor a CIDR range of them.
fn is_in_network(address: IpAddr, network: &str) -> Option<bool> {
    let (base, prefix) = network.split_once('/').unwrap_or((network, "128"));
    let differing_bits = match (address, base.parse().ok()?) {
        (IpAddr::V4(address), IpAddr::V4(base)) => {
            u128::from(address.to_bits() ^ base.to_bits()) << 96
        }
        (IpAddr::V6(address), IpAddr::V6(base)) => address.to_bits() ^ base.to_bits(),
        _ => return None,
    };
    Some(differing_bits.leading_zeros() >= prefix.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exception_covers_its_domain_or_its_network_and_nothing_that_only_looks_alike() {
        let list = "Example.test., .corp ,10.1.0.0/16 fd00::/8,::1";
        let hosts =
            ["example.test", "a.EXAMPLE.test.", "id.corp", "10.1.2.3", "[fd12::1]", "[::1]"];
        assert_eq!(hosts.map(|host| is_excepted(host, list)), [true; 6]);
        let hosts = ["myexample.test", "example.test.org", "10.2.0.1", "[::2]"];
        assert_eq!(hosts.map(|host| is_excepted(host, list)), [false; 4]);
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_refused_without_its_password() {
        let lookup =
            |name: &str| (name == "ALL_PROXY").then(|| "socks5://me:pa55@proxy".to_owned());
        let error = for_url(&Uri::from_static("https://example.test"), lookup).unwrap_err();
        assert_eq!(format!("{error:#}"), "ALL_PROXY: expected a URL such as http://HOST:3128");
    }
}
