//! Takes the descriptions out of `k8s-openapi`'s schemas, so that the binary holds them compressed and holds no code
//! that builds schemas.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use k8s_openapi::schemars::SchemaGenerator;

macro_rules! describe {
    ($generator:ident, $($module:ident)::+: $($kind:ident),+) => {{
        use k8s_openapi::$($module)::+ as module;
        $($generator.subschema_for::<module::$kind>();)+
    }};
}

/// The types that these refer to come with them.
fn add_kinds(generator: &mut SchemaGenerator) {
    describe!(generator, api::core::v1:
        Binding, ComponentStatus, ConfigMap, Endpoints, Event, LimitRange, Namespace, Node, PersistentVolumeClaim,
        PersistentVolume, Pod, PodTemplate, ReplicationController, ResourceQuota, Secret, ServiceAccount, Service);
    describe!(generator, api::policy::v1: Eviction, PodDisruptionBudget);
    describe!(generator, api::autoscaling::v1: Scale, HorizontalPodAutoscaler);
    describe!(generator, api::authentication::v1: TokenRequest, SelfSubjectReview, TokenReview);
    describe!(generator, kube_aggregator::pkg::apis::apiregistration::v1: APIService);
    describe!(generator, api::apps::v1: ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet);
    describe!(generator, api::events::v1: Event);
    describe!(generator, api::authorization::v1:
        LocalSubjectAccessReview, SelfSubjectAccessReview, SelfSubjectRulesReview, SubjectAccessReview);
    describe!(generator, api::autoscaling::v2: HorizontalPodAutoscaler);
    describe!(generator, api::batch::v1: CronJob, Job);
    describe!(generator, api::certificates::v1: CertificateSigningRequest);
    describe!(generator, api::certificates::v1beta1: ClusterTrustBundle);
    describe!(generator, api::networking::v1: IngressClass, Ingress, IPAddress, NetworkPolicy, ServiceCIDR);
    describe!(generator, api::rbac::v1: ClusterRoleBinding, ClusterRole, RoleBinding, Role);
    describe!(generator, api::storage::v1:
        CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment, VolumeAttributesClass);
    describe!(generator, api::admissionregistration::v1:
        MutatingWebhookConfiguration, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
        ValidatingWebhookConfiguration);
    describe!(generator, apiextensions_apiserver::pkg::apis::apiextensions::v1: CustomResourceDefinition);
    describe!(generator, api::scheduling::v1: PriorityClass);
    describe!(generator, api::coordination::v1: Lease);
    describe!(generator, api::node::v1: RuntimeClass);
    describe!(generator, api::discovery::v1: EndpointSlice);
    describe!(generator, api::resource::v1: DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice);
    describe!(generator, api::flowcontrol::v1: FlowSchema, PriorityLevelConfiguration);
    describe!(generator, apimachinery::pkg::apis::meta::v1:
        APIGroup, APIGroupList, APIResourceList, APIVersions, DeleteOptions, ListMeta, Patch, Status);
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let mut generator = SchemaGenerator::default();
    add_kinds(&mut generator);
    let mut texts = BTreeMap::new();
    for (name, schema) in generator.definitions() {
        let fields = schema["properties"].as_object().into_iter().flatten();
        let fields = fields.map(|(field, schema)| (format!("{name}/{field}"), schema));
        for (key, schema) in fields.chain([(name.clone(), schema)]) {
            texts.extend(schema["description"].as_str().map(|text| (key, text)));
        }
    }
    let file = std::fs::File::create(Path::new(&std::env::var("OUT_DIR")?).join("descriptions.deflate"))?;
    let mut packed = DeflateEncoder::new(file, Compression::best());
    std::io::Write::write_all(&mut packed, &serde_json::to_vec(&texts)?)?;
    packed.finish()?;
    Ok(())
}
