//! Mutual TLS, as a server and as a client.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bsign_engine::{Identity, Scheme, Template};
use bsign_rustls::{Identities, Offer};
use ppp::v2::Type;
use rustls::sign::{CertifiedKey, Signer, SigningKey, SingleCertAndKey};
use rustls::{HandshakeKind, SignatureAlgorithm, SignatureScheme};
use testkit::{
    Ca, DAY, Files, NAME, assert_mentions, eventually, identity, openssl, run, self_signed,
};

use crate::backend::echoing;
use crate::client::{Client, Connector, assert_closed, assert_echoes, dial, echo};
use crate::pki::{LAPSED, crl, issue_by_openssl};
use crate::proxy_protocol::{field, read_v2};
use crate::server::{LISTENER, ROUTE, Server};

const ID: &str = "spiffe://mesh.test/ns/shop/web";
const EC: Scheme = Scheme::ECDSA_P256;
const ALLOW: &str = "allow = ['spiffe://mesh.test/ns/shop/*', '*.shop.test']";

fn files_of(ca: &Ca, identity: &Identity) -> Files {
    let files = Files::of(identity);
    files.write("ca.pem", ca.certificate().to_pem());
    files
}

fn guarded(clients: &str, rest: &str) -> String {
    format!("{LISTENER}{ROUTE}clients = {{ ca = 'ca.pem', {clients} }}\n{rest}")
}

fn with_crl(stack: &str, ca: &Ca, crl: &str) -> Server {
    let files = files_of(ca, &ca.issue(EC));
    files.write("crl.pem", crl);
    let config = guarded(&format!("{ALLOW}, crls = ['crl.pem']"), "");
    Server::configured_in(stack, files, &config, &ca.identity.chain)
}

fn both_versions(server: &Server, identity: &Identity) -> [Connector; 2] {
    let client = || Client::trusting(&server.trusted).presenting(identity);
    [client().build(), client().tls12().build()]
}

fn expiring(name: &str, end: SystemTime) -> Template {
    let mut template = Template::end_entity(&[name], DAY).unwrap();
    template.validity = end - DAY..=end;
    template
}

/// By an alert, and with `cause` in the log. The log leaves out warnings that come too fast.
#[track_caller]
fn assert_refused(server: &Server, client: &Connector, cause: &str) {
    eventually(cause, || {
        let mut stream = client.connect(server.address);
        let error = stream.read(&mut [0]).expect_err(cause).to_string();
        assert!(error.contains("received fatal alert") || error.contains("os error"), "{error}");
        server.process.output().contains(cause)
    });
}

#[track_caller]
fn assert_resumes(server: &Server, client: &Connector) {
    for expected in [HandshakeKind::Full, HandshakeKind::Resumed, HandshakeKind::Resumed] {
        let mut stream = client.connect(server.address);
        assert_echoes(&mut stream);
        assert_eq!(stream.conn.handshake_kind(), Some(expected));
    }
}

fn only_a_good_certificate_on_the_list_gets_in(stack: &str) {
    let (ca, revoked_name) = (Ca::new(EC), "revoked.shop.test");
    let revoked = ca.issue_to(EC, &[revoked_name]);
    let server = with_crl(stack, &ca, &crl(&ca, &[&revoked], "-crldays 1"));
    for name in [ID, "cart.shop.test"] {
        for client in both_versions(&server, &ca.issue_to(EC, &[name])) {
            assert_echoes(&mut client.connect(server.address));
        }
    }

    let with_usage = |usage| {
        let files = issue_by_openssl(&ca, "rsa:2048", &["subjectAltName=DNS:a.shop.test", usage]);
        Identity::load(files.path("leaf.pem"), files.path("leaf.key")).unwrap()
    };
    let stranger = Ca::new(EC).intermediate(EC, "Other");
    for (identity, cause) in [
        (ca.issue_as(EC, &expiring(ID, SystemTime::now() - DAY)), "has expired"),
        (revoked, "is revoked"),
        (self_signed(EC, &Template::end_entity(&[ID], DAY).unwrap()), "unknown CA"),
        (stranger.issue_to(EC, &[ID]), "certificate is invalid"),
        (with_usage("extendedKeyUsage=serverAuth"), "not meant for"),
        (with_usage("keyUsage=keyEncipherment"), "not meant for"),
        (ca.issue_to(EC, &["spiffe://mesh.test/ns/bank/web"]), "spiffe://mesh.test/ns/bank/web"),
        (ca.issue_to(EC, &["*.shop.test"]), "*.shop.test"),
        (ca.issue_to(EC, &[ID, "spiffe://second/id"]), "spiffe://second/id"),
        (ca.intermediate(EC, "No list").issue_to(EC, &[ID]), "no CRL covers"),
    ] {
        both_versions(&server, &identity).iter().for_each(|it| assert_refused(&server, it, cause));
    }
    echo(&mut server.connect()).expect_err("it got in with no certificate");
    assert!(server.metric(r#"handshakes_total{outcome="denied""#) >= 20.0);
}

fn a_ca_that_is_listed_is_still_checked_for_revocation_and_expiry(stack: &str) {
    let root = Ca::new(EC);
    let [good, bad] = ["Good", "Bad"].map(|name| root.intermediate(EC, name));
    let mut template = Template::ca("Expired", DAY).unwrap();
    template.validity = SystemTime::now() - 2 * DAY..=SystemTime::now() - DAY;
    let (mut expired, mut lapsed) = (Ca::new(EC), Ca::new(EC));
    expired.identity = self_signed(EC, &template);
    lapsed.identity = self_signed(EC, &Template::ca("Lapsed", DAY).unwrap());

    let files = Files::of(&root.issue(EC));
    files.write(
        "ca.pem",
        [&root, &good, &bad, &expired, &lapsed].map(|it| it.certificate().to_pem()).concat(),
    );
    let crls = [&good, &bad, &expired].map(|ca| crl(ca, &[], "-crldays 1")).concat();
    files.write(
        "crl.pem",
        crls + &crl(&root, &[&bad.identity], "-crldays 1") + &crl(&lapsed, &[], LAPSED),
    );
    let config = guarded(&format!("{ALLOW}, crls = ['crl.pem']"), "");
    let server = Server::configured_in(stack, files, &config, &root.identity.chain);

    let client = |ca: &Ca| {
        let mut identity = ca.issue_to(EC, &[ID]);
        identity.chain.truncate(1);
        Client::trusting(&server.trusted).presenting(&identity).build()
    };
    assert_resumes(&server, &client(&good));
    assert_refused(&server, &client(&bad), "is revoked");
    assert_refused(&server, &client(&expired), "or its CA has expired");
}

fn any_crl_of_an_issuer_revokes(stack: &str) {
    let ca = Ca::new(EC);
    let revoked = ca.issue_to(EC, &[ID]);
    let crls = crl(&ca, &[], "-crldays 1") + &crl(&ca, &[&revoked], "-crldays 1 -crlexts shard");
    let server = with_crl(stack, &ca, &crls);
    assert_refused(&server, &both_versions(&server, &revoked)[0], "is revoked");
}

fn a_weak_client_key_is_refused(stack: &str) {
    let ca = Ca::new(EC);
    let server = with_crl(stack, &ca, &crl(&ca, &[], "-crldays 1"));
    for (key, is_served) in [("rsa:2048", true), ("rsa:1024", false)] {
        let files = issue_by_openssl(&ca, key, &["subjectAltName=DNS:a.shop.test"]);
        let args = format!(
            "s_client -connect {} -tls1_2 -cipher DEFAULT@SECLEVEL=0 -cert leaf.pem -key leaf.key",
            server.address
        );
        let ran = run(&mut openssl(&files, &args));
        assert_eq!(
            (ran.status == 0, ran.stderr.contains("alert")),
            (is_served, !is_served),
            "{ran:?}"
        );
    }
}

fn a_self_signed_peer_can_be_pinned_and_cannot_issue(stack: &str) {
    let (ca, mut pinned) = (Ca::new(EC), Ca::new(EC));
    pinned.identity = identity(Scheme::ML_DSA_44);
    let config = guarded("allow = ['*']", "");
    let server =
        Server::configured_in(stack, files_of(&pinned, &ca.issue(EC)), &config, &ca.identity.chain);
    assert_echoes(&mut both_versions(&server, &pinned.identity)[0].connect(server.address));
    assert_refused(&server, &both_versions(&server, &pinned.issue(EC))[0], "unknown CA");
}

fn an_expired_crl_refuses_the_peer_and_its_metric_says_when(stack: &str) {
    let ca = Ca::new(EC);
    let server = with_crl(stack, &ca, &crl(&ca, &[], "-crl_nextupdate 20990101000000Z"));
    assert_eq!(server.metric(r#"crl_expiry_timestamp_seconds{file="crl.pem"}"#), 4_070_908_800.0);
    let [client, _] = both_versions(&server, &ca.issue_to(EC, &[ID]));
    assert_resumes(&server, &client);

    let expired = crl(&ca, &[], LAPSED);
    server.reloads("applied", || drop(server.files.write("crl.pem", expired)));
    assert_refused(&server, &client, "the CRL for the peer's certificate has expired");
}

fn a_session_does_not_outlast_a_revocation_or_its_rule(stack: &str) {
    let ca = Ca::new(EC);
    let server = with_crl(stack, &ca, &crl(&ca, &[], "-crldays 1"));
    let [first, second] = [ID, "cart.shop.test"].map(|name| ca.issue_to(EC, &[name]));

    let clients = both_versions(&server, &first);
    clients.iter().for_each(|client| assert_resumes(&server, client));
    server.reloads("applied", || {
        drop(server.files.write("crl.pem", crl(&ca, &[&first], "-crldays 1")))
    });
    clients.iter().for_each(|client| assert_refused(&server, client, "is revoked"));

    let clients = both_versions(&server, &second);
    clients.iter().for_each(|client| assert_resumes(&server, client));
    server.reconfigure("applied", &guarded("allow = ['other.shop.test']", ""));
    clients.iter().for_each(|client| assert_refused(&server, client, "no rule allows"));
}

/// With no reload in between, and with tickets that are renewed up to the end.
fn a_session_does_not_outlast_the_certificate_its_issuer_or_the_crl(stack: &str) {
    let (ca, now) = (Ca::new(EC), SystemTime::now().duration_since(UNIX_EPOCH).unwrap());
    let end = UNIX_EPOCH + Duration::from_secs(now.as_secs() + 10);
    let mut issuer = Template::ca("Brief", DAY).unwrap();
    issuer.validity = end - DAY..=end;
    let mut brief = Ca::new(EC);
    brief.identity = ca.issue_as(EC, &issuer);
    let mut under_brief = brief.issue_to(EC, &[ID]);
    under_brief.chain.push(brief.certificate().clone());

    let files = files_of(&ca, &ca.issue(EC));
    let no_crl = Server::configured_in(stack, files, &guarded(ALLOW, ""), &ca.identity.chain);
    let brief_crl = with_crl(stack, &ca, &crl(&ca, &[], "-crlsec 10"));
    let cases = [
        (&no_crl, ca.issue_as(EC, &expiring(ID, end))),
        (&no_crl, under_brief),
        (&brief_crl, ca.issue_to(EC, &[ID])),
    ];
    let clients =
        cases.iter().flat_map(|(server, it)| both_versions(server, it).map(|it| (*server, it)));
    let clients: Vec<_> = clients.collect();
    clients.iter().for_each(|(server, client)| assert_resumes(server, client));
    eventually("all are refused", || {
        thread::sleep(Duration::from_millis(200));
        clients.iter().filter(|(server, it)| echo(&mut it.connect(server.address)).is_ok()).count()
            == 0
    });
    clients.iter().for_each(|(server, client)| assert_refused(server, client, "has expired"));
}

/// rustls's client keeps sessions apart by name, so this takes OpenSSL's.
fn a_session_from_an_open_name_does_not_resume_on_a_guarded_one(stack: &str) {
    let ca = Ca::new(EC);
    let config = guarded(ALLOW, &format!("names = ['guarded.test']\n{ROUTE}names = ['open.test']"));
    let server =
        Server::configured_in(stack, files_of(&ca, &ca.issue(EC)), &config, &ca.identity.chain);
    for version in ["-tls1_3", "-tls1_2"] {
        let client = |args: &str| {
            let args = format!("s_client -connect {} {version} -servername {args}", server.address);
            let mut client = testkit::Running::start(&mut openssl(&server.files, &args));
            let _ = client.child.stdin.as_ref().unwrap().write_all(b"echoed back\n");
            eventually("it is served or not", || {
                client.output().contains("echoed back")
                    || client.child.try_wait().unwrap().is_some()
            });
            client.finish().stdout
        };
        client("open.test -sess_out session");
        assert_mentions(&client("open.test -sess_in session"), &["Reused", "echoed back"]);
        let output = client("guarded.test -sess_in session");
        assert!(!output.contains("Reused") && !output.contains("echoed back"), "{output}");
    }
}

/// Answers every handshake with the signature that it made for its first.
#[derive(Debug, Clone)]
struct Replaying(Arc<dyn Signer>, Arc<OnceLock<Vec<u8>>>);

impl SigningKey for Replaying {
    fn choose_scheme(&self, _: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        Some(Box::new(self.clone()))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::Unknown(0)
    }
}

impl Signer for Replaying {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        Ok(self.1.get_or_init(|| self.0.sign(message).unwrap()).clone())
    }

    fn scheme(&self) -> SignatureScheme {
        self.0.scheme()
    }
}

fn replaying(identity: Identity) -> Arc<SingleCertAndKey> {
    let batch_code = identity.key.scheme().batch_code().into();
    let identities = Identities::new(&[identity], Offer::Batch).unwrap();
    let honest = identities.certified_keys().next().unwrap();
    let key = Replaying(honest.key.choose_scheme(&[batch_code]).unwrap().into(), Arc::default());
    Arc::new(CertifiedKey::new(honest.cert.clone(), Arc::new(key)).into())
}

fn a_replayed_batch_signature_is_refused_from_a_client(stack: &str) {
    let ca = Ca::new(EC);
    let args = "--listen 127.0.0.1:0 --cert cert.pem --key key.pem --client-ca ca.pem --allow * --no-resumption";
    let server = Server::run(stack, files_of(&ca, &ca.issue(EC)), args, &ca.identity.chain);
    let certificate = replaying(ca.issue(Scheme::ML_DSA_44));
    let client = Client { certificate, ..Client::trusting(&server.trusted) }.build();
    assert_echoes(&mut client.connect(server.address));
    assert_refused(&server, &client, "ignature");
}

fn outbound(stack: &str, ca: &Ca, backend: impl std::fmt::Display, tls: &str) -> Server {
    let config = format!(
        "{LISTENER}plaintext_to = 'p'\n[pool.p]\nbackends = ['{backend}']\n[pool.p.tls]\nca = 'ca.pem'\n\
         certificate = {{ cert = 'cert.pem', key = 'key.pem' }}\n{tls}"
    );
    Server::configured_in(
        stack,
        files_of(ca, &ca.issue_to(Scheme::FALCON_512, &[ID])),
        &config,
        &[],
    )
}

fn a_replayed_batch_signature_is_refused_from_a_server(stack: &str) {
    let ca = Ca::new(EC);
    let config = rustls::ServerConfig::builder_with_provider(Offer::Batch.provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(replaying(ca.issue(Scheme::ML_DSA_44)));
    let config = Arc::new(config);
    let backend = crate::backend::backend(move |socket| {
        let session = rustls::ServerConnection::new(config.clone()).unwrap();
        rustls::StreamOwned::new(session, socket).write_all(b"s")
    });
    let mut sidecar = outbound(stack, &ca, backend, &format!("name = '{NAME}'"));
    assert_eq!(dial(sidecar.address).read(&mut [0]).unwrap(), 1);
    assert_closed(&mut dial(sidecar.address));
    sidecar.process.word_after("ignature");
}

fn a_server_needs_the_right_name_and_issuer(stack: &str) {
    let (ca, other_ca) = (Ca::new(EC), Ca::new(Scheme::ED25519).intermediate(EC, "Other"));
    let files = Files::of(&ca.issue_to(EC, &["db.test", "spiffe://mesh.test/db"]));
    let server = Server::configured_in(stack, files, &format!("{LISTENER}{ROUTE}"), &[]);
    for (ca, tls, refusal) in [
        (&ca, "name = 'db.test'", None),
        (&ca, "allow = ['spiffe://mesh.test/db']", None),
        (&ca, "name = 'bank.test'", Some("is not for bank.test")),
        (&ca, "", Some("is not for 127.0.0.1")),
        (&ca, "name = 'db.test'\nallow = ['spiffe://mesh.test/bank']", Some("no rule allows")),
        (&other_ca, "name = 'db.test'", Some("unknown CA")),
    ] {
        let mut sidecar = outbound(stack, ca, server.address, tls);
        assert_eq!(echo(&mut dial(sidecar.address)).is_ok(), refusal.is_none(), "{tls}");
        refusal.into_iter().for_each(|cause| drop(sidecar.process.word_after(cause)));
    }
}

fn two_sidecars_batch_both_ways_and_pass_the_identity_on(stack: &str) {
    let ca = Ca::new(Scheme::ML_DSA_65);
    for other_stack in ["rustls", "openssl"] {
        let pool = format!("pool = 'p'\n[pool.p]\nbackends = ['{}']\nsend_proxy = 'v2'", echoing());
        let files = files_of(&ca, &ca.issue_in_batch(Scheme::ML_DSA_44));
        let inbound = Server::configured_in(other_stack, files, &guarded(ALLOW, &pool), &[]);
        let outbound = outbound(stack, &ca, inbound.address, &format!("name = '{NAME}'"));

        // Held still, each side finds all of its handshakes ready at once.
        let count = 64;
        let sockets: Vec<_> = inbound.process.hold_still(|| {
            let sockets = outbound
                .process
                .hold_still(|| (0..count).map(|_| dial(outbound.address)).collect());
            outbound.await_metric("backend_connections", count);
            sockets
        });
        for mut socket in sockets {
            let header = read_v2(&mut socket);
            assert_eq!(field(&header, 0xe0).unwrap(), ID);
            let tls = field(&header, Type::SSL).unwrap();
            assert!(tls.starts_with('\x07') && tls.ends_with(ID), "{tls:?}");
            let mut rest = String::new();
            socket.write_all(b"last").and_then(|()| socket.shutdown(Shutdown::Write)).unwrap();
            assert_eq!((socket.read_to_string(&mut rest).unwrap(), &*rest), (4, "last"));
        }
        for (side, role) in [(&inbound, "server"), (&outbound, "client")] {
            side.await_metric(
                &format!(r#"handshakes_total{{outcome="batch",role="{role}""#),
                count,
            );
            assert_eq!(side.metric("tree_size_sum"), count as f64);
            assert!(
                side.metric("tree_size_count") < count as f64,
                "every {role} tree had one leaf"
            );
        }
    }
}

on_both_stacks! {
    only_a_good_certificate_on_the_list_gets_in,
    a_ca_that_is_listed_is_still_checked_for_revocation_and_expiry,
    any_crl_of_an_issuer_revokes,
    a_weak_client_key_is_refused,
    a_self_signed_peer_can_be_pinned_and_cannot_issue,
    an_expired_crl_refuses_the_peer_and_its_metric_says_when,
    a_session_does_not_outlast_a_revocation_or_its_rule,
    a_session_does_not_outlast_the_certificate_its_issuer_or_the_crl,
    a_session_from_an_open_name_does_not_resume_on_a_guarded_one,
    a_replayed_batch_signature_is_refused_from_a_client,
    a_replayed_batch_signature_is_refused_from_a_server,
    a_server_needs_the_right_name_and_issuer,
    two_sidecars_batch_both_ways_and_pass_the_identity_on,
}
