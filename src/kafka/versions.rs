//! The requests we send, and the versions of each that we can fill in and read.

use std::ops::RangeInclusive;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

pub trait Api: Encodable + HeaderVersion {
    type Response: Decodable + HeaderVersion;
    const KEY: i16;
    const NAME: &'static str;
    const SPOKEN: RangeInclusive<i16>;
}

macro_rules! spoken {
    ($($name:ident: $request:ident => $response:ident, $versions:expr;)*) => {$(
        impl Api for $request {
            type Response = $response;
            const KEY: i16 = ApiKey::$name as i16;
            const NAME: &'static str = stringify!($name);
            const SPOKEN: RangeInclusive<i16> = $versions;
        }
    )*};
}

// Each range ends before the request changes shape, so there is one way to build it.
spoken! {
    ApiVersions: ApiVersionsRequest => ApiVersionsResponse, 0..=0;
    DescribeGroups: DescribeGroupsRequest => DescribeGroupsResponse, 3..=5;
    DescribeProducers: DescribeProducersRequest => DescribeProducersResponse, 0..=0;
    Fetch: FetchRequest => FetchResponse, 4..=13;
    FindCoordinator: FindCoordinatorRequest => FindCoordinatorResponse, 1..=3;
    Heartbeat: HeartbeatRequest => HeartbeatResponse, 1..=4;
    JoinGroup: JoinGroupRequest => JoinGroupResponse, 2..=7;
    LeaveGroup: LeaveGroupRequest => LeaveGroupResponse, 1..=2;
    ListOffsets: ListOffsetsRequest => ListOffsetsResponse, 2..=7;
    Metadata: MetadataRequest => MetadataResponse, 8..=12;
    OffsetCommit: OffsetCommitRequest => OffsetCommitResponse, 2..=8;
    OffsetFetch: OffsetFetchRequest => OffsetFetchResponse, 2..=7;
    Produce: ProduceRequest => ProduceResponse, 3..=9;
    SaslAuthenticate: SaslAuthenticateRequest => SaslAuthenticateResponse, 1..=2;
    SaslHandshake: SaslHandshakeRequest => SaslHandshakeResponse, 1..=1;
    SyncGroup: SyncGroupRequest => SyncGroupResponse, 1..=4;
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

    /// The newest version that both sides know.
    pub fn common<R: Api>(&self) -> Option<i16> {
        let accepted = self.accepted::<R>()?;
        R::SPOKEN.rev().find(|version| accepted.contains(version))
    }
}
