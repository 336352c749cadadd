//! The names of types and macros.

use crate::tree::Node;

pub const TYPES: [&str; 11] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "optional_type", "string", "type", "uint"];

pub fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|own| own == name)
}

/// How many variables a macro binds, of those that the parser leaves as calls.
pub fn bound_variables(name: &str) -> Option<usize> {
    match name {
        "all" | "exists" | "existsOne" | "exists_one" | "transformList" | "transformMap" | "transformMapEntry" => {
            Some(2)
        }
        "sortBy" | "optMap" | "optFlatMap" | "bind" => Some(1),
        _ => None,
    }
}

/// Such as `google.protobuf.Duration`, which the parser takes for fields of a variable.
pub fn qualified_type(operand: &Node, name: &str) -> Option<&'static str> {
    const NAMES: [&str; 7] = [
        "google.protobuf.Duration",
        "google.protobuf.Timestamp",
        "kubernetes.Quantity",
        "kubernetes.Semver",
        "kubernetes.URL",
        "net.CIDR",
        "net.IP",
    ];
    let full = match operand {
        Node::Name(first) => format!("{first}.{name}"),
        Node::Select(root, second) if matches!(&**root, Node::Name(first) if &**first == "google") => {
            format!("google.{second}.{name}")
        }
        _ => return None,
    };
    NAMES.into_iter().find(|own| *own == full)
}
