//! `bsign keygen`

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use bsign_engine::{Certificate, KeyType, PrivateKeyDer, SigningKey, Template, printable};

use crate::failure::{Failure, Status};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// ecdsa-p256, ecdsa-p384, ed25519, rsa-2048, rsa-3072, rsa-4096, ml-dsa-44, ml-dsa-65,
    /// ml-dsa-87, falcon-512, falcon-1024, slh-dsa-sha2-128s or slh-dsa-sha2-128f
    #[arg(long, value_name = "NAME")]
    scheme: KeyType,
    /// A DNS name or IP address for the certificate; give it again for more
    #[arg(long, value_name = "HOST", required = true)]
    name: Vec<String>,
    /// The directory to write to; it is made if missing
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// How long the certificate is valid
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u32).range(1..))]
    days: u32,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let lifetime = Duration::from_secs(u64::from(args.days) * 86_400);
    let template = Template::end_entity(&args.name, lifetime)
        .map_err(|error| Failure::new(Status::UnusableInput, error))?;
    let paths @ [key_path, cert_path] = &["key.pem", "cert.pem"].map(|name| args.out.join(name));
    if let Some(taken) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(Failure::unusable(taken, "it already exists")
            .hint("keygen never overwrites; choose another --out, or move the old files away"));
    }
    fs::create_dir_all(&args.out).map_err(|error| Failure::unusable(&args.out, error))?;

    let (key, certificate) =
        generate(args.scheme, &template).map_err(|error| Failure::new(Status::Failed, error))?;
    output::create(key_path, key.to_pem().as_bytes(), output::PRIVATE)?;
    output::create(cert_path, certificate.to_pem().as_bytes(), output::PUBLIC).inspect_err(
        |_| {
            // A key without its certificate would only make the next attempt refuse.
            let _ = fs::remove_file(key_path);
        },
    )?;
    output::say(format_args!("wrote {} and {}", printable(key_path), printable(cert_path)));
    Ok(())
}

fn generate(
    key_type: KeyType,
    template: &Template,
) -> Result<(PrivateKeyDer, Certificate), Box<dyn Error>> {
    let der = key_type.generate()?;
    let certificate = template.self_signed(&SigningKey::from_der(&der)?)?;
    Ok((der, certificate))
}
