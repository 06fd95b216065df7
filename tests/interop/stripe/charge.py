"""Makes a charge at the URL given, then sends its key again with another amount."""

import sys

import stripe


def main(url: str) -> None:
    client = stripe.StripeClient(
        "sk_test_placeholder",
        base_addresses={"api": url, "connect": url, "files": url, "meter_events": url},
        max_network_retries=2,
    )
    # The client makes up the key, and retries by itself.
    charge = client.v1.charges.create({"amount": 100, "currency": "eur"})
    assert charge.last_response is not None
    replayed = charge.last_response.headers.get("Idempotent-Replayed")
    print(f"{charge.id} replayed={replayed}")

    try:
        client.v1.charges.create(
            {"amount": 999, "currency": "eur"}, {"idempotency_key": charge["key"]}
        )
    except stripe.StripeError as error:
        assert error.error is not None
        print(f"another amount: {error.http_status} {error.error.code}")


if __name__ == "__main__":
    main(sys.argv[1])
