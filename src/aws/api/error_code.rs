//! Sorts AWS's error codes into the few kinds that callers treat differently.

use crate::cloud::ErrorKind;

/// Returns the kind of error, or `None` if the code says only that AWS refused the call.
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
        "ResourceInUse"
        | "DependencyViolation"
        | "CapacityReservationPending"
        | "PriorRequestNotComplete" => ErrorKind::InUse,
        "InvalidTarget" => ErrorKind::InvalidTarget,
        "TooManyTargets" => ErrorKind::TooManyTargets,
        "InvalidAction" | "UnknownOperationException" | "UnsupportedOperation" => {
            ErrorKind::Unsupported
        }
        "DuplicateListener" | "DuplicateLoadBalancerName" | "DuplicateTargetGroupName" => {
            ErrorKind::Duplicate
        }
        "AllocationIdNotFound" | "CertificateNotFound" | "SSLPolicyNotFound" | "SubnetNotFound" => {
            ErrorKind::InputNotFound
        }
        // ELB returns this code for a new security group that it has not yet learned of from EC2.
        "InvalidSecurityGroup" => ErrorKind::NotFound,
        _ if code.ends_with(".Duplicate") => ErrorKind::Duplicate,
        _ if code.ends_with("NotFound") => ErrorKind::NotFound,
        _ => return None,
    })
}
