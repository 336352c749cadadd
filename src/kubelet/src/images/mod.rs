//! The node's images.
pub async fn reclaim(_: &crate::Kubelet) -> anyhow::Result<u64> {
    Ok(0)
}
pub async fn node_status(_: &crate::Kubelet) -> serde_json::Value {
    serde_json::json!([])
}
