from payments.providers.stripe.adapter import StripeAdapter

adapter = StripeAdapter()
