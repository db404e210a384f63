//! The walk through what proxies say.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use http::HeaderValue;
use nanolimit::http::RateLimitLayer;
use rand::prelude::*;

use crate::harness::*;

const PEER: &str = "10.0.0.1";
const LISTED: &str = "x-forwarded-for";
const FORWARDED: &str = "forwarded";

/// A layer that trusts 10.0.0.0/8 and fd00::/8 about one header.
struct Walk(&'static str, RateLimitLayer, Log<IpAddr>);

impl Walk {
    fn of(header: &'static str) -> Self {
        let layer = layer("1/min").trust_proxies(["10.0.0.0/8", "fd00::/8"]).unwrap();
        let layer = layer.proxy_header(header).unwrap();
        let (layer, log) = Log::of(layer, |event| event.client().unwrap());
        Self(header, layer, log)
    }

    fn client(&self, lines: &[impl AsRef<[u8]>]) -> String {
        let mut request = request("/", &[]);
        for line in lines {
            request.headers_mut().append(self.0, HeaderValue::from_bytes(line.as_ref()).unwrap());
        }
        Call::new(&self.1, &format!("{PEER}:1"), request);
        self.2.take()[0].to_string()
    }
}

#[test]
fn a_plain_list_is_read_from_the_right() {
    let walk = Walk::of(LISTED);
    for (lines, client) in [
        (&[][..], PEER),
        (&[""], PEER),
        (&["192.0.2.1, 192.0.2.2, 10.0.0.2, fd00::1"], "192.0.2.2"),
        (&["192.0.2.1", "192.0.2.2,10.0.0.3", "10.0.0.2"], "192.0.2.2"),
        (&["10.0.0.3, 10.0.0.2"], "10.0.0.3"),
        (&["192.0.2.1,\t, ::ffff:10.0.0.2,"], "192.0.2.1"),
        (&["\"192.0.2.1:80\""], "192.0.2.1"),
        (&["[2001:DB8::1]:443"], "2001:db8::1"),
        (&["fe80::1%eth0"], "fe80::1"),
        (&["\"é, 192.0.2.1"], "192.0.2.1"),
        (&["192.0.2.1, unknown"], PEER),
        (&["192.0.2.1, unknown, 10.0.0.2"], "10.0.0.2"),
        (&["192.0.2.1, 192.0.2.256"], PEER),
        (&["192.0.2.1, 192.0.2.2 192.0.2.3"], PEER),
        (&["192.0.2.1, [2001:db8::1"], PEER),
        (&["192.0.2.1, \""], PEER),
    ] {
        assert_eq!(walk.client(lines), client, "{lines:?}");
    }
}

#[test]
fn forwarded_is_read_with_its_quoting() {
    let walk = Walk::of(FORWARDED);
    for (line, client) in [
        ("for=192.0.2.1, for=192.0.2.2;proto=https;by=192.0.2.3", "192.0.2.2"),
        (r#"proto=http; For="[2001:db8::17]:4711", for=10.0.0.2"#, "2001:db8::17"),
        (r#"for="192.0.2.1:_hidden""#, "192.0.2.1"),
        (r#"for=192.0.2.1;host="a,for=192.0.2.9;for=192.0.2.9""#, "192.0.2.1"),
        (r#"for=192.0.2.1;host="a\",for=192.0.2.9;b=\"\\""#, "192.0.2.1"),
        (r#"for="192.0.2.9, for=192.0.2.1"#, "192.0.2.1"),
        (r#"for="192.0.2.9\, for="192.0.2.1""#, "192.0.2.1"),
        ("for=192.0.2.1;host=a;for=192.0.2.9", PEER),
        ("for=192.0.2.9, for=_hidden", PEER),
        ("for=192.0.2.9, proto=https", PEER),
        ("forward=192.0.2.9", PEER),
    ] {
        assert_eq!(walk.client(&[line]), client, "{line}");
    }
}

/// One of the ways in which a proxy may write `address` in `header`.
fn spell(rng: &mut StdRng, header: &str, address: IpAddr) -> String {
    let port: u16 = rng.random();
    let node = match (address, rng.random_range(0..4)) {
        (_, 0) => address.to_string(),
        (_, 1) => std::net::SocketAddr::new(address, port).to_string(),
        (IpAddr::V4(v4), 2) => format!("[{}]", v4.to_ipv6_mapped()),
        (IpAddr::V4(v4), _) => v4.to_ipv6_mapped().to_string(),
        (IpAddr::V6(v6), 2) => format!("[{v6}]").to_uppercase(),
        (IpAddr::V6(v6), _) => format!("[{v6}%3]:{port}"),
    };
    let node = if rng.random() { format!("\"{node}\"") } else { node };
    if header == LISTED {
        return node;
    }
    let host = String::from_utf8_lossy(&noise(rng)).replace('\\', r"\\").replace('"', r#"\""#);
    let name = ["for", "For", "FOR"].choose(rng).unwrap();
    let mut pairs = [format!("{name}={node}"), format!("host=\"{host}\""), "by=192.0.2.9".into()];
    pairs.shuffle(rng);
    pairs.join([";", "; "].choose(rng).unwrap())
}

/// What a client might write to confuse a parser.
fn noise(rng: &mut StdRng) -> Vec<u8> {
    let pieces: Vec<_> = b"\"|\\|,|;|=| |\t|:|[|]|%|\xff|for=|unknown|192.0.2.9|10.0.0.9|::1"
        .split(|&b| b == b'|')
        .collect();
    (0..rng.random_range(0..12)).flat_map(|_| pieces.choose(rng).unwrap().to_vec()).collect()
}

#[test]
fn whatever_a_client_writes_it_is_the_hop_before_the_proxies() {
    let rng = &mut StdRng::seed_from_u64(5);
    let in_either = |rng: &mut StdRng, v4: u32, v6: u128| match rng.random() {
        true => IpAddr::from(Ipv4Addr::from_bits(v4 << 24 | rng.random::<u32>() >> 8)),
        false => IpAddr::from(Ipv6Addr::from_bits(v6 << 120 | rng.random::<u128>() >> 8)),
    };
    for header in [LISTED, FORWARDED] {
        let walk = Walk::of(header);
        for _ in 0..3_000 {
            let mut lines = vec![noise(rng)];
            // With no honest hop any answer will do, but there must be one.
            walk.client(&lines);

            let client = in_either(rng, 203, 0x20);
            let proxies: Vec<_> =
                (0..rng.random_range(0..4)).map(|_| in_either(rng, 10, 0xfd)).collect();
            for hop in [client].into_iter().chain(proxies) {
                let hop = spell(rng, header, hop);
                match ["", ",", ", ", " ,\t,"].choose(rng).unwrap() {
                    &"" => lines.push(hop.into()),
                    comma => lines.last_mut().unwrap().extend(format!("{comma}{hop}").bytes()),
                }
            }
            assert_eq!(
                walk.client(&lines),
                client.to_string(),
                "{:?}",
                lines.concat().escape_ascii().to_string()
            );
        }
    }
}

/// At two megabytes, quadratic time would be hours. The benchmark has the figures.
#[test]
fn huge_headers_are_read_to_the_end() {
    let huge = |start: &str, piece: &str, end: &str| {
        [format!("{start}{}{end}", piece.repeat((2 << 20) / piece.len()))]
    };
    let (listed, forwarded) = (Walk::of(LISTED), Walk::of(FORWARDED));
    for piece in [",10.0.0.2", ",", " "] {
        assert_eq!(listed.client(&huge("192.0.2.1", piece, "")), "192.0.2.1");
    }
    for piece in [",for=10.0.0.2", ",", ";", ";a=\"\""] {
        assert_eq!(forwarded.client(&huge("for=192.0.2.1", piece, "")), "192.0.2.1");
    }
    for piece in [r"\\", r#"\""#, ",;"] {
        assert_eq!(forwarded.client(&huge("for=192.0.2.1;host=\"", piece, "\"")), "192.0.2.1");
    }
    for piece in [":", "[", "0", "\"", "%"] {
        assert_eq!(listed.client(&huge("", piece, "")), PEER);
        assert_eq!(forwarded.client(&huge("for=", piece, "")), PEER);
    }
}
