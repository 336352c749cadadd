//! Makes the kubelet reachable.

use std::sync::Arc;

use coracle_apiserver::Api;
use coracle_kubelet::Kubelet;

use super::Identity;

pub fn serve(identity: &Identity, api: &Arc<Api>, kubelet: &Arc<Kubelet>) {
    api.connect_node(&identity.name, kubelet.clone());
}
