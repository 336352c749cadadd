//! The names of the cluster's own domain, and the reverse names of its addresses.

use std::net::IpAddr;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::Service;
use coracle_api::types::discovery::v1::{Endpoint, EndpointSlice};
use coracle_api::{Key, View};
use coracle_client::Cache;
use hickory_proto::rr::rdata::{CNAME, PTR, SRV, TXT};
use hickory_proto::rr::{Name, RData};

/// Of Kubernetes' specification of DNS records.
const SCHEMA_VERSION: &str = "1.1.0";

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

/// What a Service's name leads to: a cluster IP or, for a headless one, a ready endpoint.
struct Target {
    address: IpAddr,
    /// The label that an endpoint has below the Service's name.
    host: Option<String>,
    /// Names, protocols and numbers.
    ports: Vec<(String, String, i32)>,
}

impl Zone {
    pub fn lookup(&self, name: &Name) -> Lookup {
        let labels: Vec<_> = name.iter().map(|label| String::from_utf8_lossy(label).to_lowercase()).collect();
        let (labels, domain): (Vec<_>, Vec<_>) =
            (labels.iter().map(String::as_str).collect(), self.domain.split('.').collect());
        let records = match labels.strip_suffix(&domain[..]) {
            None => return self.reverse(name).map_or(Lookup::Outside, Lookup::Found),
            Some([below @ .., service, namespace, "svc"]) => self.service(&Key::new(namespace, service), below),
            Some([address, _, "pod"]) => undashed(address).map(|address| vec![address.into()]),
            Some(["dns-version"]) => TXT::try_from(SCHEMA_VERSION.to_owned()).ok().map(|text| vec![RData::TXT(text)]),
            Some([] | ["svc" | "pod"] | [_, "svc" | "pod"]) => Some(Vec::new()),
            Some(_) => None,
        };
        records.map_or(Lookup::NoSuchName, Lookup::Found)
    }

    fn service(&self, key: &Key, below: &[&str]) -> Option<Vec<RData>> {
        let service = View::<Service>::of(&self.services.get(key)?)?;
        let spec = service.spec.or_empty();
        if spec.type_.or_empty() == "ExternalName" {
            let mut target = Name::from_ascii(spec.external_name.or_empty()).ok()?;
            target.set_fqdn(true);
            return below.is_empty().then(|| vec![RData::CNAME(CNAME(target))]);
        }
        let services = |target: &Target, wanted: Option<(&str, &str)>| {
            let is_wanted = |name: &str, protocol: &str| {
                wanted.is_none_or(|it| it.0 == name && it.1.eq_ignore_ascii_case(protocol))
            };
            let ports = target.ports.iter().filter(|(name, protocol, _)| is_wanted(name, protocol));
            Vec::from_iter(
                ports.filter_map(|port| Some(RData::SRV(SRV::new(0, 100, port.2 as u16, self.name_of(key, target)?)))),
            )
        };
        let mut records: Vec<RData> = match below {
            [] => self
                .targets(&service)
                .iter()
                .flat_map(|it| services(it, None).into_iter().chain([it.address.into()]))
                .collect(),
            [host] => self
                .endpoints(key)
                .iter()
                .filter(|it| it.host.as_deref() == Some(host))
                .map(|it| it.address.into())
                .collect(),
            [port, protocol] => {
                let wanted = (port.strip_prefix('_')?, protocol.strip_prefix('_')?);
                self.targets(&service).iter().flat_map(|target| services(target, Some(wanted))).collect()
            }
            _ => Vec::new(),
        };
        records.sort();
        records.dedup();
        (!records.is_empty()).then_some(records)
    }

    /// `None` for an address that no Service knows, which is for the resolvers outside.
    fn reverse(&self, name: &Name) -> Option<Vec<RData>> {
        let address = name.parse_arpa_name().ok().filter(|net| net.prefix_len() == net.max_prefix_len())?.addr();
        let names = |service: &View<Service>| {
            let targets = self.targets(service).into_iter().filter(|target| target.address == address);
            Vec::from_iter(targets.filter_map(|target| self.name_of(&service.meta().key, &target)))
        };
        let records: Vec<_> = self.services.views().iter().flat_map(names).map(|name| RData::PTR(PTR(name))).collect();
        (!records.is_empty()).then_some(records)
    }

    fn name_of(&self, service: &Key, target: &Target) -> Option<Name> {
        let host = target.host.as_ref().map_or(String::new(), |host| format!("{host}."));
        Name::from_ascii(format!("{host}{}.{}.svc.{}.", service.name, service.namespace, self.domain)).ok()
    }

    fn targets(&self, service: &View<Service>) -> Vec<Target> {
        let spec = service.spec.or_empty();
        if spec.cluster_ip.or_empty() == "None" {
            return self.endpoints(&service.meta().key);
        }
        let ports = || {
            spec.ports
                .or_empty()
                .iter()
                .map(|it| (it.name.or_empty().into(), it.protocol.or_empty().into(), it.port))
                .collect()
        };
        let addresses = spec.cluster_ips.or_empty().iter().filter_map(|address| address.parse().ok());
        addresses.map(|address| Target { address, host: None, ports: ports() }).collect()
    }

    fn endpoints(&self, service: &Key) -> Vec<Target> {
        let slices = self.slices.list(&service.namespace);
        let own = slices.iter().filter(|slice| crate::service_of(&slice.meta).as_ref() == Some(service));
        let own = own.filter_map(View::<EndpointSlice>::of);
        let is_ready = |endpoint: &&Endpoint| endpoint.conditions.as_ref().is_none_or(|it| it.ready != Some(false));
        let mut targets = Vec::new();
        for slice in own {
            let ports = slice.ports.or_empty().iter();
            let ports = Vec::from_iter(
                ports.filter_map(|it| Some((it.name.or_empty().into(), it.protocol.or_empty().into(), it.port?))),
            );
            for endpoint in slice.endpoints.iter().filter(is_ready) {
                for address in endpoint.addresses.iter().filter_map(|address| address.parse::<IpAddr>().ok()) {
                    let host =
                        endpoint.hostname.clone().unwrap_or_else(|| address.to_string().replace(['.', ':'], "-"));
                    targets.push(Target { address, host: Some(host), ports: ports.clone() });
                }
            }
        }
        targets
    }
}

fn undashed(label: &str) -> Option<IpAddr> {
    label.replace('-', ".").parse().or_else(|_| label.replace('-', ":").parse()).ok()
}
