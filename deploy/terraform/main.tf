# An IAM role for lbctl, and its Helm release, in an EKS cluster that exists.

terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.0"
    }
    helm = {
      source  = "hashicorp/helm"
      version = "~> 3.0"
    }
  }
}

data "aws_eks_cluster" "this" {
  name = var.cluster
}

provider "helm" {
  kubernetes = {
    host                   = data.aws_eks_cluster.this.endpoint
    cluster_ca_certificate = base64decode(data.aws_eks_cluster.this.certificate_authority[0].data)
    exec = {
      api_version = "client.authentication.k8s.io/v1beta1"
      command     = "aws"
      args        = ["eks", "get-token", "--cluster-name", var.cluster]
    }
  }
}

resource "helm_release" "lbctl" {
  name             = local.name
  namespace        = local.name
  create_namespace = true
  chart            = "${path.module}/../helm/lbctl"

  values = [yamlencode({
    cluster = var.cluster
    region  = data.aws_eks_cluster.this.region
    vpc     = data.aws_eks_cluster.this.vpc_config[0].vpc_id
    image   = { repository = var.image_repository }
    identity = {
      source  = local.irsa ? "irsa" : "pod-identity"
      roleArn = local.irsa ? aws_iam_role.lbctl.arn : ""
    }
  })]

  # So that the controller has its permissions from its first moment to its last.
  depends_on = [aws_iam_role_policy_attachment.lbctl, aws_eks_pod_identity_association.lbctl]
}
