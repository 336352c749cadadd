//! The zlib dictionary that SPDY/3 prescribes for header blocks.

/// Its Adler-32 checksum, by which a zlib stream names it.
pub const ID: [u8; 4] = 0xe3c6_a7c2_u32.to_be_bytes();

/// Each of these is preceded by its length.
const WORDS: &str = "\
    options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,accept-\
    ranges,age,allow,authorization,cache-control,connection,content-base,content-encoding,content-language,\
    content-length,content-location,content-md5,content-range,content-type,date,etag,expect,expires,from,\
    host,if-match,if-modified-since,if-none-match,if-range,if-unmodified-since,last-modified,location,max-\
    forwards,pragma,proxy-authenticate,proxy-authorization,range,referer,retry-after,server,te,trailer,\
    transfer-encoding,upgrade,user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,\
    version,HTTP/1.1,url,public,set-cookie,keep-alive,origin";
const TAIL: &str = "\
    100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505203 Non-Authoritativ\
    e Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized403 Forbidden404 Not Found500 I\
    nternal Server Error501 Not Implemented503 Service UnavailableJan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec \
    00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,application/xml\
    ,application/xhtml+xml,text/plain,text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=i\
    so-8859-1,utf-,*,enq=0.";

pub fn bytes() -> Vec<u8> {
    let words = WORDS.split(',').flat_map(|word| (word.len() as u32).to_be_bytes().into_iter().chain(word.bytes()));
    words.chain(TAIL.bytes()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_dictionary_has_its_checksum() {
        let add = |(low, high), byte| ((low + u32::from(byte)) % 65521, (high + low + u32::from(byte)) % 65521);
        let (low, high) = super::bytes().into_iter().fold((1_u32, 0_u32), add);
        assert_eq!((high << 16 | low).to_be_bytes(), super::ID);
    }
}
