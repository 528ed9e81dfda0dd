"""Login through an LDAP directory, such as Active Directory. It is off unless QAPLATFORM_LDAP_URL is set."""
