//! Sorts AWS's error codes into the few kinds that callers treat differently.

use crate::cloud::ErrorKind;

/// Returns `None` for a code that says nothing more than that AWS refused the call.
pub fn kind_of(code: &str) -> Option<ErrorKind> {
    Some(match code {
        "Throttling" | "ThrottlingException" | "ThrottledException" | "RequestLimitExceeded" => {
            ErrorKind::Throttled
        }
        "AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation" => ErrorKind::Denied,
        "AuthFailure"
        | "ExpiredToken"
        | "ExpiredTokenException"
        | "InvalidClientTokenId"
        | "InvalidSignatureException"
        | "RequestExpired"
        | "SignatureDoesNotMatch"
        | "UnrecognizedClientException" => ErrorKind::Credentials,
        "ResourceInUse" | "DependencyViolation" => ErrorKind::InUse,
        "DuplicateListener" | "DuplicateLoadBalancerName" | "DuplicateTargetGroupName" => {
            ErrorKind::Duplicate
        }
        "AllocationIdNotFound" | "CertificateNotFound" | "SSLPolicyNotFound" | "SubnetNotFound" => {
            ErrorKind::InputNotFound
        }
        // ELB says this of a security group that EC2 has yet to tell it about.
        "InvalidSecurityGroup" => ErrorKind::NotFound,
        _ if code.ends_with(".Duplicate") => ErrorKind::Duplicate,
        _ if code.ends_with("NotFound") => ErrorKind::NotFound,
        _ => return None,
    })
}
