locals {
  # Of the namespace, the release and its ServiceAccount.
  name = "lbctl"
  irsa = var.oidc_provider_arn != null

  issuer = local.irsa ? split(":oidc-provider/", var.oidc_provider_arn)[1] : ""
}

data "aws_iam_policy_document" "pod_identity" {
  statement {
    actions = ["sts:AssumeRole", "sts:TagSession"]
    principals {
      type        = "Service"
      identifiers = ["pods.eks.amazonaws.com"]
    }
  }
}

data "aws_iam_policy_document" "irsa" {
  count = local.irsa ? 1 : 0

  statement {
    actions = ["sts:AssumeRoleWithWebIdentity"]
    principals {
      type        = "Federated"
      identifiers = [var.oidc_provider_arn]
    }
    condition {
      test     = "StringEquals"
      variable = "${local.issuer}:sub"
      values   = ["system:serviceaccount:${local.name}:${local.name}"]
    }
    condition {
      test     = "StringEquals"
      variable = "${local.issuer}:aud"
      values   = ["sts.amazonaws.com"]
    }
  }
}

resource "aws_iam_role" "lbctl" {
  name = "lbctl-${var.cluster}"
  assume_role_policy = (
    local.irsa ? data.aws_iam_policy_document.irsa[0].json : data.aws_iam_policy_document.pod_identity.json
  )
}

resource "aws_iam_policy" "lbctl" {
  name   = "lbctl-${var.cluster}"
  policy = file(var.policy_file)
}

resource "aws_iam_role_policy_attachment" "lbctl" {
  role       = aws_iam_role.lbctl.name
  policy_arn = aws_iam_policy.lbctl.arn
}

resource "aws_eks_pod_identity_association" "lbctl" {
  count = local.irsa ? 0 : 1

  cluster_name    = var.cluster
  namespace       = local.name
  service_account = local.name
  role_arn        = aws_iam_role.lbctl.arn
}
