locals {
  bucket = aws_s3_bucket.run.arn
  # IAM is global, and `framewell fleet destroy` must leave another region's runs alone.
  iam_path = "/framewell/${var.region}/"
  # The service keeps its frames under store/. Load hosts use direct/ for the runs that bypass it.
  data_prefix = { service = "store", load = "direct" }
}

resource "aws_iam_role" "host" {
  for_each = local.roles
  name     = "${local.name}-${each.key}"
  path     = local.iam_path
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "host" {
  for_each = local.roles
  name     = "bucket"
  role     = aws_iam_role.host[each.key].id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      [
        # Without ListBucket, S3 answers 403 for an absent key, and absent keys are asked for all the time.
        { Effect = "Allow", Action = ["s3:ListBucket"], Resource = [local.bucket] },
        { Effect = "Allow", Action = ["s3:GetObject"], Resource = ["${local.bucket}/build/*", "${local.bucket}/mailbox/orders/${each.key}/*"] },
        { Effect = "Allow", Action = ["s3:PutObject"], Resource = ["${local.bucket}/mailbox/hosts/${each.key}-*"] },
      ],
      [
        for role, prefix in local.data_prefix : {
          Effect   = "Allow"
          Action   = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
          Resource = ["${local.bucket}/${prefix}/*"]
        } if role == each.key
      ],
      [
        for role in ["service"] :
        { Effect = "Allow", Action = ["s3:ListBucketMultipartUploads"], Resource = [local.bucket] } if role == each.key
      ],
    )
  })
}

resource "aws_iam_instance_profile" "host" {
  for_each = local.roles
  name     = "${local.name}-${each.key}"
  path     = local.iam_path
  role     = aws_iam_role.host[each.key].name
}
