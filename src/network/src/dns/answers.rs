//! From a query to its answer.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::SOA;
use hickory_proto::rr::{Name, RData, Record, RecordType};

use super::cache::Cache;
use super::zone::{Lookup, Zone};
use super::{Config, Upstream};

const TTL_SECONDS: u32 = 5;
const MAX_ALIASES: usize = 8;
pub const MAX_DATAGRAM: u16 = 4096;

pub struct Answer {
    pub bytes: Vec<u8>,
    /// The same query gets the same bytes until the zone changes.
    pub is_repeatable: bool,
}

pub struct Answers {
    zone: Zone,
    /// The domain's SOA record, which tells resolvers how long a denial holds.
    origin: Record,
    hosts: Vec<(Name, IpAddr)>,
    /// The longest name first; the last is the root.
    upstreams: Vec<(Name, Arc<dyn Upstream>)>,
    cache: Cache,
    turn: AtomicUsize,
}

fn absolute(name: &str) -> anyhow::Result<Name> {
    Ok(Name::from_ascii(format!("{}.", name.trim_end_matches('.')))?)
}

impl Answers {
    pub fn new(config: Config, zone: Zone) -> anyhow::Result<Self> {
        let (server, contact) =
            (absolute(&format!("ns.dns.{}", zone.domain))?, absolute(&format!("hostmaster.{}", zone.domain))?);
        let origin = Record::from_rdata(
            absolute(&zone.domain)?,
            TTL_SECONDS,
            RData::SOA(SOA::new(server, contact, 1, 7200, 1800, 86_400, TTL_SECONDS)),
        );
        let hosts = config
            .hosts
            .iter()
            .map(|(name, address)| Ok((absolute(name)?, *address)))
            .collect::<anyhow::Result<_>>()?;
        let mut upstreams = vec![(Name::root(), config.upstream)];
        for (domain, upstream) in config.stub_domains {
            upstreams.push((absolute(&domain)?, upstream));
        }
        upstreams.sort_by_key(|(domain, _)| std::cmp::Reverse(domain.num_labels()));
        Ok(Self { zone, origin, hosts, upstreams, cache: Cache::default(), turn: AtomicUsize::new(0) })
    }

    /// Differs after every change of the zone.
    pub fn zone_version(&self) -> [u64; 2] {
        [self.zone.services.stamp(), self.zone.slices.stamp()]
    }

    fn lookup(&self, name: &Name) -> Lookup {
        let listed: Vec<_> =
            self.hosts.iter().filter(|(own, _)| own == name).map(|(_, address)| (*address).into()).collect();
        if listed.is_empty() { self.zone.lookup(name) } else { Lookup::Found(listed) }
    }

    /// It waits only for names outside the cluster. What is not a query gets no answer.
    pub async fn answer(&self, bytes: &[u8], over_tcp: bool) -> Option<Answer> {
        let request =
            Message::from_vec(bytes).ok().filter(|request| request.metadata.message_type == MessageType::Query)?;
        let (room, is_extended) = (usize::from(request.max_payload().min(MAX_DATAGRAM)), request.edns.is_some());
        let mut response = Message::response(request.metadata.id, request.metadata.op_code);
        (response.metadata.recursion_desired, response.metadata.recursion_available) =
            (request.metadata.recursion_desired, true);
        response.metadata.response_code = match (&request.queries[..], request.metadata.op_code) {
            ([query], OpCode::Query) => match self.lookup(&query.name) {
                Lookup::Outside => match self.forward(&query.name, bytes, over_tcp).await {
                    Some(bytes) if over_tcp || bytes.len() <= room => {
                        return Some(Answer { bytes, is_repeatable: false });
                    }
                    Some(_) => {
                        response.metadata.truncation = true;
                        ResponseCode::NoError
                    }
                    None => ResponseCode::ServFail,
                },
                Lookup::NoSuchName => ResponseCode::NXDomain,
                Lookup::Found(records) => {
                    response.answers = self.follow_aliases(query.clone(), records).await;
                    ResponseCode::NoError
                }
            },
            (_, OpCode::Query) => ResponseCode::FormErr,
            _ => ResponseCode::NotImp,
        };
        response.metadata.authoritative =
            matches!(response.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain);
        let is_own = request.queries.first().is_some_and(|query| self.origin.name.zone_of(&query.name));
        // Several records take turns, and an alias may lead outside.
        let is_repeatable = is_own
            && response.answers.len() <= 1
            && response.answers.iter().all(|record| record.record_type() != RecordType::CNAME);
        if is_own && response.answers.is_empty() {
            response.authorities.push(self.origin.clone());
        }
        response.queries = request.queries;
        if is_extended {
            response.edns.get_or_insert_with(Edns::new).set_max_payload(MAX_DATAGRAM);
        }
        let whole = response.to_vec().ok()?;
        let bytes = if over_tcp || whole.len() <= room { whole } else { response.truncate().to_vec().ok()? };
        Some(Answer { bytes, is_repeatable })
    }

    async fn forward(&self, name: &Name, query: &[u8], over_tcp: bool) -> Option<Vec<u8>> {
        if let Some(answer) = self.cache.get(query) {
            return Some(answer);
        }
        let (_, upstream) = self.upstreams.iter().find(|(domain, _)| domain.zone_of(name))?;
        upstream.exchange(query, over_tcp).await.ok().inspect(|answer| _ = self.cache.put(query, answer))
    }

    /// Stub resolvers expect the target's records to come with an alias.
    async fn follow_aliases(&self, mut query: Query, mut records: Vec<RData>) -> Vec<Record> {
        let mut answers = Vec::new();
        for _ in 0..MAX_ALIASES {
            let alias = if let [RData::CNAME(target)] = &records[..] { Some(target.0.clone()) } else { None };
            records.retain(|data| alias.is_some() || data.record_type() == query.query_type);
            // Most clients take the first address, so each gets its turn there.
            let first = self.turn.fetch_add(usize::from(records.len() > 1), Ordering::Relaxed) % records.len().max(1);
            records.rotate_left(first);
            answers.extend(records.into_iter().map(|data| Record::from_rdata(query.name.clone(), TTL_SECONDS, data)));
            let Some(target) = alias.filter(|_| query.query_type != RecordType::CNAME) else { break };
            query.name = target;
            records = match self.lookup(&query.name) {
                Lookup::Found(records) => records,
                Lookup::NoSuchName => break,
                Lookup::Outside => {
                    answers.extend(self.resolve_outside(query).await.unwrap_or_default());
                    break;
                }
            };
        }
        answers
    }

    async fn resolve_outside(&self, query: Query) -> Option<Vec<Record>> {
        let (mut request, name) = (Message::query(), query.name.clone());
        request.metadata.recursion_desired = true;
        request.add_query(query);
        Some(Message::from_vec(&self.forward(&name, &request.to_vec().ok()?, false).await?).ok()?.answers)
    }
}
