variable "cluster" {
  description = "The EKS cluster's name."
  type        = string
}

variable "image_repository" {
  description = "Where you pushed the image built from deploy/Dockerfile."
  type        = string
}

variable "policy_file" {
  description = "A file with the output of `lbctl iam-policy`."
  type        = string
}

variable "oidc_provider_arn" {
  description = "The cluster's IAM OIDC provider, for IRSA. Without it, Pod Identity is used."
  type        = string
  default     = null
}
