use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use serde_json::Value;

use crate::types::{apps, batch, coordination, core, discovery, policy, storage};
use crate::{Meta, Object, Resource};

/// A built-in kind with a Rust type. Its serde code is costly to compile, so it is instantiated here alone.
pub trait Typed: Send + Sync + Sized + 'static {
    fn resource() -> &'static Arc<Resource>;
    fn decode(json: &[u8]) -> serde_json::Result<Self>;
    fn encode(&self) -> Value;
}

macro_rules! typed {
    ($($type:ty),* $(,)?) => {$(
        impl Typed for $type {
            fn resource() -> &'static Arc<Resource> {
                use k8s_openapi::Resource as Generated;
                static ROW: LazyLock<&Arc<Resource>> =
                    LazyLock::new(|| Resource::named(<$type>::API_VERSION, <$type>::URL_PATH_SEGMENT));
                *ROW
            }

            #[inline(never)]
            fn decode(json: &[u8]) -> serde_json::Result<Self> {
                serde_json::from_slice(json)
            }

            #[inline(never)]
            fn encode(&self) -> Value {
                serde_json::to_value(self).unwrap_or_default()
            }
        }
    )*};
}

typed!(
    apps::v1::DaemonSet,
    apps::v1::Deployment,
    apps::v1::ReplicaSet,
    apps::v1::StatefulSet,
    batch::v1::CronJob,
    batch::v1::Job,
    coordination::v1::Lease,
    core::v1::ConfigMap,
    core::v1::Namespace,
    core::v1::Node,
    core::v1::PersistentVolume,
    core::v1::PersistentVolumeClaim,
    core::v1::Pod,
    core::v1::ReplicationController,
    core::v1::Secret,
    core::v1::Service,
    core::v1::ServiceAccount,
    discovery::v1::EndpointSlice,
    policy::v1::PodDisruptionBudget,
    storage::v1::StorageClass,
);

/// An object and its typed form, which is decoded once and shared.
pub struct View<K> {
    pub object: Arc<Object>,
    typed: Arc<K>,
}

impl<K: Typed> View<K> {
    /// `None` if the object is not a `K`.
    pub fn of(object: &Arc<Object>) -> Option<Self> {
        let decoded = object.typed.get_or_init(|| K::decode(object.json()).ok().map(|typed| Arc::new(typed) as _));
        Some(Self { object: object.clone(), typed: decoded.clone()?.downcast().ok()? })
    }

    pub fn meta(&self) -> &Meta {
        &self.object.meta
    }

    /// A copy to edit.
    pub fn edit(&self) -> K
    where
        K: Clone,
    {
        K::clone(&self.typed)
    }
}

impl<K> Clone for View<K> {
    fn clone(&self) -> Self {
        Self { object: self.object.clone(), typed: self.typed.clone() }
    }
}

impl<K> Deref for View<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.typed
    }
}
