//! The requests we send, and the versions of each that we can fill in and read.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};

/// What the protocol sends for a leader epoch that is not known.
pub const NO_EPOCH: i32 = -1;

pub trait Api: Encodable + HeaderVersion {
    type Response: Decodable + HeaderVersion;
    const KEY: i16;
    const NAME: &'static str;
    const SUPPORTED: RangeInclusive<i16>;

    /// For how many milliseconds a quota makes the broker ignore the connection (KIP-219).
    fn throttle_ms(reply: &Self::Response) -> i32;
}

macro_rules! supported {
    ($($name:ident: $request:ident => $response:ident, $versions:expr $(, $throttle:ident)?;)*) => {$(
        impl Api for $request {
            type Response = $response;
            const KEY: i16 = ApiKey::$name as i16;
            const NAME: &'static str = stringify!($name);
            const SUPPORTED: RangeInclusive<i16> = $versions;

            fn throttle_ms(_reply: &$response) -> i32 {
                0 $(+ _reply.$throttle)?
            }
        }
    )*};
}

// Each range begins at the lowest version that does the job, and ends before the request changes
// shape, so there is one way to build it. Kafka 1.0 has all that `run` cannot do without.
supported! {
    ApiVersions: ApiVersionsRequest => ApiVersionsResponse, 0..=0;
    ConsumerGroupDescribe: ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse, 0..=0, throttle_time_ms;
    DescribeConfigs: DescribeConfigsRequest => DescribeConfigsResponse, 1..=4, throttle_time_ms;
    DescribeGroups: DescribeGroupsRequest => DescribeGroupsResponse, 0..=5, throttle_time_ms;
    Fetch: FetchRequest => FetchResponse, 4..=13, throttle_time_ms;
    FindCoordinator: FindCoordinatorRequest => FindCoordinatorResponse, 0..=3, throttle_time_ms;
    Heartbeat: HeartbeatRequest => HeartbeatResponse, 0..=4, throttle_time_ms;
    JoinGroup: JoinGroupRequest => JoinGroupResponse, 1..=7, throttle_time_ms;
    LeaveGroup: LeaveGroupRequest => LeaveGroupResponse, 0..=2, throttle_time_ms;
    ListOffsets: ListOffsetsRequest => ListOffsetsResponse, 2..=7, throttle_time_ms;
    Metadata: MetadataRequest => MetadataResponse, 4..=12, throttle_time_ms;
    OffsetCommit: OffsetCommitRequest => OffsetCommitResponse, 2..=8, throttle_time_ms;
    OffsetFetch: OffsetFetchRequest => OffsetFetchResponse, 2..=7, throttle_time_ms;
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse, 3..=4, throttle_time_ms;
    Produce: ProduceRequest => ProduceResponse, 3..=9, throttle_time_ms;
    SaslAuthenticate: SaslAuthenticateRequest => SaslAuthenticateResponse, 0..=2;
    SaslHandshake: SaslHandshakeRequest => SaslHandshakeResponse, 1..=1;
    SyncGroup: SyncGroupRequest => SyncGroupResponse, 0..=4, throttle_time_ms;
}

/// What one broker accepts.
#[derive(Default)]
pub struct Versions(Vec<api_versions_response::ApiVersion>);

impl Versions {
    pub fn new(reply: ApiVersionsResponse) -> Versions {
        Versions(reply.api_keys)
    }

    pub fn accepted<R: Api>(&self) -> Option<RangeInclusive<i16>> {
        let api = self.0.iter().find(|api| api.api_key == R::KEY)?;
        Some(api.min_version..=api.max_version)
    }

    /// Keeps requests of this kind at or below `version`.
    pub fn limit<R: Api>(&mut self, version: i16) {
        if let Some(api) = self.0.iter_mut().find(|api| api.api_key == R::KEY) {
            api.max_version = api.max_version.min(version);
        }
    }

    /// The newest version that both sides know.
    pub fn common<R: Api>(&self) -> Option<i16> {
        let accepted = self.accepted::<R>()?;
        R::SUPPORTED.rev().find(|version| accepted.contains(version))
    }
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

/// Kafka counts time in 32-bit milliseconds.
pub fn millis(time: Duration) -> i32 {
    time.as_millis().try_into().unwrap_or(i32::MAX)
}
