//! Access rights, on a cluster that has an authorizer.

use kafka_protocol::messages::CreateAclsRequest;
use kafka_protocol::messages::create_acls_request::AclCreation;

use super::Kafka;
use super::admin::text;

const LITERAL: i8 = 3;
const ALLOW: i8 = 3;

impl Kafka {
    /// As in `allow("wallet", "Read", "topic", "users")`.
    pub fn allow(&self, user: &str, operation: &str, resource_type: &str, name: &str) {
        let operation = match operation {
            "Read" => 3,
            "Write" => 4,
            "DescribeConfigs" => 10,
            other => panic!("no code for the operation {other}"),
        };
        let resource_type = match resource_type {
            "topic" => 2,
            "group" => 3,
            other => panic!("no code for the resource type {other}"),
        };
        let acl = AclCreation::default()
            .with_principal(text(&format!("User:{user}")))
            .with_host(text("*"))
            .with_permission_type(ALLOW)
            .with_operation(operation)
            .with_resource_type(resource_type)
            .with_resource_pattern_type(LITERAL)
            .with_resource_name(text(name));
        let reply = self.nodes[0].ask(&CreateAclsRequest::default().with_creations(vec![acl]));
        assert_eq!(reply.results[0].error_code, 0, "{reply:?}");
    }
}
