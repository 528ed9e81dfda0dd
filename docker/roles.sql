-- For psql, as a superuser, once. The application's role owns nothing, so it cannot alter the audit trail.
\set owner_password `cat /run/secrets/owner_password`
\set app_password `cat /run/secrets/app_password`
CREATE ROLE qaplatform_owner LOGIN PASSWORD :'owner_password';
CREATE ROLE qaplatform_app LOGIN PASSWORD :'app_password';
CREATE DATABASE qaplatform OWNER qaplatform_owner;
REVOKE ALL ON DATABASE qaplatform FROM PUBLIC;
GRANT CONNECT, TEMPORARY ON DATABASE qaplatform TO qaplatform_app;
