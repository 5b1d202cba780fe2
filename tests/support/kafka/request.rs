//! One request to one node, on a connection of its own.

use std::net::TcpStream;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use super::Node;
use super::admin::text;
use super::gateway::{read_frame, write_frame};
use crate::support::wait;

pub trait Request: Encodable + HeaderVersion {
    const KEY: ApiKey;
    /// One that both Kafka 3 and Kafka 4 accept.
    const VERSION: i16;
    type Reply: Decodable + HeaderVersion;
}

macro_rules! requests {
    ($($key:ident $version:literal: $request:ty => $reply:ty,)*) => {$(
        impl Request for $request {
            const KEY: ApiKey = ApiKey::$key;
            const VERSION: i16 = $version;
            type Reply = $reply;
        }
    )*};
}

requests! {
    AlterClientQuotas 1: AlterClientQuotasRequest => AlterClientQuotasResponse,
    AlterPartitionReassignments 0: AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse,
    CreateAcls 2: CreateAclsRequest => CreateAclsResponse,
    CreatePartitions 2: CreatePartitionsRequest => CreatePartitionsResponse,
    CreateTopics 5: CreateTopicsRequest => CreateTopicsResponse,
    DeleteRecords 1: DeleteRecordsRequest => DeleteRecordsResponse,
    DeleteTopics 5: DeleteTopicsRequest => DeleteTopicsResponse,
    DescribeGroups 4: DescribeGroupsRequest => DescribeGroupsResponse,
    DescribeProducers 0: DescribeProducersRequest => DescribeProducersResponse,
    ElectLeaders 2: ElectLeadersRequest => ElectLeadersResponse,
    FindCoordinator 2: FindCoordinatorRequest => FindCoordinatorResponse,
    InitProducerId 2: InitProducerIdRequest => InitProducerIdResponse,
    ListOffsets 4: ListOffsetsRequest => ListOffsetsResponse,
    Metadata 9: MetadataRequest => MetadataResponse,
    OffsetFetch 5: OffsetFetchRequest => OffsetFetchResponse,
    Produce 8: ProduceRequest => ProduceResponse,
}

impl Node {
    pub(super) fn ask<R: Request>(&self, request: &R) -> R::Reply {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY as i16)
            .with_request_api_version(R::VERSION)
            .with_client_id(Some(text("test")));
        let mut message = Vec::new();
        header.encode(&mut message, R::header_version(R::VERSION)).unwrap();
        request.encode(&mut message, R::VERSION).unwrap();

        let mut socket = TcpStream::connect(self.address("PLAINTEXT")).unwrap();
        socket.set_read_timeout(Some(wait::DEADLINE)).unwrap();
        write_frame(&mut socket, &message).unwrap();
        let mut reply = Bytes::from(read_frame(&mut socket).unwrap());
        ResponseHeader::decode(&mut reply, R::Reply::header_version(R::VERSION)).unwrap();
        R::Reply::decode(&mut reply, R::VERSION).unwrap()
    }
}
