import base64
import hashlib

import httpx

SPACES = "/dwaas-core/api/v1/spaces"


async def ask(client, tenant, grant_type, **form):
    credentials = (tenant.client_id, tenant.client_secret)
    return await client.post("/oauth/token", data={"grant_type": grant_type, **form}, auth=credentials)


def bearer(reply):
    return {"authorization": f"Bearer {reply.json()['access_token']}"}


async def test_a_refresh_token_buys_an_access_token_that_works_until_it_expires(client, tenant):
    token = await ask(client, tenant, "refresh_token", refresh_token=tenant.refresh_token)

    assert (await client.get(SPACES, headers=bearer(token))).status_code == 200
    assert token.json()["access_token"] in tenant.issued_tokens
    tenant.expire_access_tokens()
    assert (await client.get(SPACES, headers=bearer(token))).status_code == 401


async def test_rotation_kills_the_refresh_token_that_was_used(client, tenant):
    tenant.behaviour.rotate_refresh_tokens = True
    rotated = (await ask(client, tenant, "refresh_token", refresh_token=tenant.refresh_token)).json()

    assert (await ask(client, tenant, "refresh_token", refresh_token=tenant.refresh_token)).status_code == 401
    assert (await ask(client, tenant, "refresh_token", refresh_token=rotated["refresh_token"])).is_success


async def test_revoking_ends_refresh_tokens_too(client, tenant):
    tenant.revoke_tokens()

    assert (await ask(client, tenant, "refresh_token", refresh_token=tenant.refresh_token)).status_code == 401


async def test_a_wrong_secret_and_a_refused_grant_are_both_invalid_client(client, tenant):
    form = {"grant_type": "client_credentials"}
    wrong = await client.post("/oauth/token", data=form, auth=(tenant.client_id, "wrong"))
    tenant.behaviour.refused_grants.add("client_credentials")
    refused = await ask(client, tenant, "client_credentials")

    assert {(reply.status_code, reply.json()["error"]) for reply in (wrong, refused)} == {
        (401, "invalid_client")
    }


async def test_a_technical_user_may_list_objects_but_not_spaces(client, tenant):
    headers = bearer(await ask(client, tenant, "client_credentials"))

    assert (await client.get(f"{SPACES}/BSG_BI/views", headers=headers)).status_code == 200
    assert (await client.get(SPACES, headers=headers)).status_code == 403
    tenant.behaviour.technical_user_reads_spaces = True
    assert (await client.get(SPACES, headers=headers)).status_code == 200


async def test_a_code_works_once_and_only_with_its_verifier(client, tenant):
    challenge = base64.urlsafe_b64encode(hashlib.sha256(b"verifier").digest()).rstrip(b"=").decode()
    asked = {"response_type": "code", "client_id": tenant.client_id, "state": "mine"}
    asked |= {"code_challenge": challenge, "code_challenge_method": "S256"}

    async def authorize():
        answer = httpx.URL((await client.get("/oauth/authorize", params=asked)).headers["location"]).params
        assert answer["state"] == "mine"
        return answer["code"]

    async def redeem(code, verifier):
        return (
            await ask(client, tenant, "authorization_code", code=code, code_verifier=verifier)
        ).status_code

    assert await redeem(await authorize(), "another") == 400
    code = await authorize()
    assert [await redeem(code, "verifier"), await redeem(code, "verifier")] == [200, 400]
