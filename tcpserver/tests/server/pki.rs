//! Certificates and CRLs that the system's `openssl` makes.

use bsign_engine::Identity;
use testkit::{Ca, Files, openssl, run};

pub const LAPSED: &str = "-crl_lastupdate 20200101000000Z -crl_nextupdate 20200102000000Z";

const CA_CONFIG: &str = "[ca]\ndefault_ca = it\n[it]\ndatabase = index\ncrlnumber = number\n\
    certificate = cert.pem\nprivate_key = key.pem\ndefault_md = sha256\nunique_subject = no\n\
    [shard]\nissuingDistributionPoint = critical, fullname:URI:http://crl.test/1\n";

/// In PEM. `args` give its dates.
pub fn crl(ca: &Ca, revoked: &[&Identity], args: &str) -> String {
    let files = Files::of(&ca.identity);
    for (name, contents) in [("ca.cnf", CA_CONFIG), ("index", ""), ("number", "01\n")] {
        files.write(name, contents);
    }
    for identity in revoked {
        files.write_identity("revoked", identity);
        run(&mut openssl(&files, "ca -config ca.cnf -revoke revoked.pem")).ok();
    }
    run(&mut openssl(&files, &format!("ca -config ca.cnf -gencrl {args}"))).ok()
}

/// Leaves `leaf.pem` and `leaf.key`, with these X.509 extensions.
pub fn issue_by_openssl(ca: &Ca, key: &str, extensions: &[&str]) -> Files {
    let files = Files::of(&ca.identity);
    let args = format!(
        "req -x509 -nodes -newkey {key} -subj /CN=leaf -CA cert.pem -CAkey key.pem -keyout leaf.key \
         -out leaf.pem -addext basicConstraints=CA:FALSE -addext {}",
        extensions.join(" -addext ")
    );
    run(&mut openssl(&files, &args)).ok();
    files
}
