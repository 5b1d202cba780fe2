//! A seeded mutator for the parsers' property tests. `FUZZ_ROUNDS` makes a run longer.

use fastrand::Rng;

const QUICK_ROUNDS: u64 = 20_000;

/// Bytes that mean something to JSON, to UTF-8 or to a varint.
const TOKENS: [&[u8]; 14] = [
    b"\"",
    b"\\",
    b"{",
    b"}",
    b"[",
    b"null",
    b"\\u0000",
    b"\\ud800",
    b"e999999999",
    b"\0",
    b"\xef\xbb\xbf",
    b"\xe2\x80\x83",
    b"\xff\xff\xff\xff\x07",
    b"\x7f\xff\xff\xff",
];

/// Calls `check` on damaged copies of the samples. The round's number is its seed.
pub fn run(samples: &[Vec<u8>], check: impl Fn(&[u8])) {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(QUICK_ROUNDS, |text| text.parse().unwrap());
    for round in 0..rounds {
        let mut rng = Rng::with_seed(round);
        let mut input = samples[rng.usize(..samples.len())].clone();
        for _ in 0..rng.usize(1..=4) {
            mutate(&mut input, samples, &mut rng);
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&input)));
        assert!(outcome.is_ok(), "round {round} fails on b\"{}\"", input.escape_ascii());
    }
}

fn mutate(input: &mut Vec<u8>, samples: &[Vec<u8>], rng: &mut Rng) {
    let start = rng.usize(..=input.len());
    let end = input.len().min(start + rng.usize(..8));
    let replacement = match rng.u8(..6) {
        0 => return input.truncate(start),
        1 => Vec::new(),
        2 => input[start..end].repeat(rng.usize(2..200)),
        3 => TOKENS[rng.usize(..TOKENS.len())].to_vec(),
        4 => {
            let other = &samples[rng.usize(..samples.len())];
            other.iter().skip(rng.usize(..=other.len())).take(rng.usize(..64)).copied().collect()
        }
        _ => (start..end).map(|_| rng.u8(..)).collect(),
    };
    input.splice(start..end, replacement);
}
