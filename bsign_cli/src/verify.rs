//! `bsign verify`

use std::path::PathBuf;

use bsign_engine::{MAX_BSIG_LEN, Rejected, Verifier, printable, read_certificates};

use crate::failure::{Failure, Status};
use crate::inputs::{Inputs, hash_each, read_at_most, signature_path};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The signer's certificate, which you must already trust; only its key is used
    #[arg(long)]
    cert: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let certificates = read_certificates(&args.cert)?;
    let key = certificates[0].public_key().map_err(|error| Failure::unusable(&args.cert, error))?;
    let paths = args.inputs.paths()?;

    let verdicts = hash_each(&paths, |path, message| {
        let bsig_path = signature_path(path);
        let bsig = read_at_most(&bsig_path, MAX_BSIG_LEN).map_err(|failure| {
            match path.extension() == Some("bsig".as_ref()) {
                true => failure.hint("name the signed file, not its .bsig"),
                false => failure,
            }
        })?;
        Verifier::shared().verify_bsig(key, &message, &bsig).map_err(|rejected| {
            let (file, cert) = (printable(path), printable(&args.cert));
            let cause = match rejected {
                Rejected::BadSignature(_) => {
                    format!("{rejected}: it or {file} has changed, or {cert} is not the signer's")
                }
                Rejected::WrongScheme { .. } => format!("{rejected}, in {cert}"),
                _ => rejected.to_string(),
            };
            Failure::in_file(Status::Failed, &bsig_path, cause)
        })
    });
    let good = verdicts.iter().filter(|verdict| verdict.is_ok()).count();
    output::say(format_args!("verified {good} of {}", paths.len()));
    Failure::gather(verdicts).map(drop)
}
