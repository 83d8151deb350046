"""A throwaway certificate authority, and a certificate from it for one address."""

import ssl

import trustme


class Certificates:
    def __init__(self, directory, address="127.0.0.1"):
        self.ca, self.cert, self.key = (directory / name for name in ("ca.pem", "cert.pem", "key.pem"))
        authority = trustme.CA()
        issued = authority.issue_cert(address, "localhost")
        authority.cert_pem.write_to_path(self.ca)
        issued.cert_chain_pems[0].write_to_path(self.cert)
        issued.private_key_pem.write_to_path(self.key)

    def context(self):
        return ssl.create_default_context(cafile=self.ca)
