//! What packets need on their way to another node.

use ipnet::IpNet;
use serde_json::json;

use crate::Family;
use crate::nft::Part;
use crate::nft::syntax::*;
use crate::policy::INGRESS_MARK;

/// `own` is this node's share of `cluster`.
pub fn of(cluster: IpNet, own: IpNet) -> Part {
    let (family, mut part) = (Family::of(cluster.addr()), Part::default());
    let is_afar = |end: fn(Family) -> _| [is(end(family), prefix(cluster)), is_not(end(family), prefix(own))];
    // Pods' links keep their MTU, so their TCP learns of the route's at the handshake and needs no ICMP.
    let opens =
        json!({"match": {"op": "in", "left": {"payload": {"protocol": "tcp", "field": "flags"}}, "right": "syn"}});
    let clamp = json!({"mangle": {"key": {"tcp option": {"name": "maxseg", "field": "size"}}, "value": {"rt": {"key": "mtu"}}}});
    let clamps = [source, destination].map(is_afar).map(|[within, elsewhere]| json!([opens, within, elsewhere, clamp]));
    part.base_chain("filter", "forward", -150, &clamps);
    // A mark does not leave the node, so other nodes' policies know the ingress by an address that no pod has.
    let [within, elsewhere] = is_afar(destination);
    let as_ingress = json!([is_marked(INGRESS_MARK), within, elsewhere, {"snat": {"addr": own.network()}}]);
    part.base_chain("nat", "postrouting", 99, &[as_ingress]);
    part
}
