//! The names of the cluster's own domain.

use std::net::IpAddr;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::Service;
use coracle_api::types::discovery::v1::EndpointSlice;
use coracle_api::{Key, View};
use coracle_client::Cache;
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{Name, RData};

pub struct Zone {
    /// In lower case, with no dot at either end.
    pub domain: String,
    pub services: Arc<Cache>,
    pub slices: Arc<Cache>,
}

pub enum Lookup {
    /// The name exists, with these records of any type.
    Found(Vec<RData>),
    NoSuchName,
    Outside,
}

impl Zone {
    pub fn lookup(&self, name: &Name) -> Lookup {
        let labels: Vec<_> = name.iter().map(|label| String::from_utf8_lossy(label).to_lowercase()).collect();
        let (labels, domain): (Vec<_>, Vec<_>) =
            (labels.iter().map(String::as_str).collect(), self.domain.split('.').collect());
        let records = match labels.strip_suffix(&domain[..]) {
            None => return Lookup::Outside,
            Some([service, namespace, "svc"]) => self.service(&Key::new(namespace, service)),
            Some([] | ["svc"] | [_, "svc"]) => Some(Vec::new()),
            Some(_) => None,
        };
        records.map_or(Lookup::NoSuchName, Lookup::Found)
    }

    fn service(&self, key: &Key) -> Option<Vec<RData>> {
        let service = View::<Service>::of(&self.services.get(key)?)?;
        let spec = service.spec.or_empty();
        if spec.type_.or_empty() == "ExternalName" {
            let mut target = Name::from_ascii(spec.external_name.or_empty()).ok()?;
            target.set_fqdn(true);
            return Some(vec![RData::CNAME(CNAME(target))]);
        }
        let addresses = if spec.cluster_ip.or_empty() == "None" {
            self.ready_addresses(key)
        } else {
            spec.cluster_ips.or_empty().to_vec()
        };
        let records: Vec<_> =
            addresses.iter().filter_map(|address| address.parse::<IpAddr>().ok()).map(RData::from).collect();
        (!records.is_empty()).then_some(records)
    }

    fn ready_addresses(&self, service: &Key) -> Vec<String> {
        let slices = self.slices.list(&service.namespace);
        let own = slices
            .iter()
            .filter_map(View::<EndpointSlice>::of)
            .filter(|slice| crate::service_of(slice).as_ref() == Some(service));
        let endpoints = own.flat_map(|slice| slice.endpoints.clone());
        let ready = endpoints
            .filter(|endpoint| endpoint.conditions.as_ref().is_none_or(|conditions| conditions.ready != Some(false)));
        ready.flat_map(|endpoint| endpoint.addresses).collect()
    }
}
