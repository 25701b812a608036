// The page only shows a payment's status. The order ships when the shop's server hears `payment.captured`.

// In a real checkout, the provider's own card form hands you the token.
const CARDS = [
  ["pm_card_visa", "Visa 4242", "Everything succeeds"],
  ["pm_card_threeDSecure2Required", "Visa 3220", "Asks for 3-D Secure"],
  ["pm_card_visa_chargeDeclined", "Visa 0002", "Is declined"],
  ["pm_sandbox_lost_response", "Lost response", "The first answer is lost"],
  ["pm_sandbox_silent", "Silent provider", "No answer and no webhook"],
  ["pm_sandbox_noisy_webhooks", "Noisy webhooks", "Three times each, newest first"],
  ["pm_sandbox_refund_fails_later", "Refund fails later", "The bank returns the refund"],
];
const PROVIDER_NAMES = { stripe: "Stripe", adyen: "Adyen", paypal: "PayPal" };
const BUSY_POLL_MS = 400;
const IDLE_POLL_MS = 2000;

const $ = (id) => document.getElementById(id);
const form = $("checkout");
let catalog, order, status, timer;
let orderId = new URLSearchParams(location.search).get("order");
let leaveForBank = false; // only right after a press of Pay, or Back would bounce the buyer out again
let unanswered = {}; // by request, the click to repeat until it gets a definite answer
let newestRefresh = 0;

async function request(url, options) {
  const response = await fetch(url, options);
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

const post = (url, body) =>
  request(url, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

// The click becomes the idempotency key, so pressing again after a lost answer cannot pay or refund twice.
async function postOnce(url, body) {
  const intention = url + JSON.stringify(body);
  try {
    await post(url, { ...body, click: (unanswered[intention] ??= crypto.randomUUID()) });
    delete unanswered[intention];
  } catch (error) {
    if (error.status < 500) delete unanswered[intention];
    throw error;
  }
}

async function pay() {
  const { product, ...card } = Object.fromEntries(new FormData(form));
  orderId ??= (await post("/orders", { product })).id;
  history.replaceState(null, "", `/?order=${orderId}`);
  sessionStorage.setItem(orderId, new URLSearchParams(card));
  await post(`/orders/${orderId}/cart`, { product });
  await postOnce(`/orders/${orderId}/pay`, card);
  leaveForBank = true;
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++newestRefresh;
  try {
    const latest = await request(`/orders/${encodeURIComponent(orderId)}`);
    // Straight from Cuadre: the client token opens this one payment's status, and nothing else.
    const latestStatus = latest.payment && await request(
      `${catalog.cuadre_url}/v1/payments/${latest.payment.id}/status`,
      { headers: { Authorization: `Bearer ${latest.payment.client_token}` } },
    );
    if (mine !== newestRefresh) return;
    if (latest.product !== order?.product) form.elements.product.value = latest.product;
    [order, status] = [latest, latestStatus];
    render();
    if (leaveForBank && status?.next_action?.url && !status.processing) goToBank();
  } catch (error) {
    if (mine !== newestRefresh) return;
    if (error.status === 404) return location.replace("/");
    showStatus("busy", "Checking your payment", "We cannot reach it just now. Please do not pay again.");
  }
  timer = setTimeout(refresh, $("status").className === "busy" ? BUSY_POLL_MS : IDLE_POLL_MS);
}

function goToBank() {
  leaveForBank = false;
  const { url, method, data } = status.next_action;
  if (method !== "POST") return location.assign(url);
  const redirect = Object.assign(document.createElement("form"), { method, action: url });
  for (const [name, value] of Object.entries(data ?? {})) {
    redirect.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
  }
  document.body.appendChild(redirect).submit();
}

function describe() {
  if (!status) return ["", "Ready to pay", "We hold the money, reserve the item, and only then charge you."];
  // A slow provider is not a decline: never invite a second payment while this one is open.
  if (status.processing) return ["busy", "Processing", "Waiting for the provider. Please do not pay again."];
  const heard = (type) => order.events.some((event) => event.type === type);
  switch (status.status) {
    case "requires_action":
      return ["", "Your bank needs a word", "Confirm the payment to continue."];
    case "failed":
      return ["bad", "The payment did not go through", status.failure?.buyer_message ?? "Try another card."];
    case "canceled":
      return ["bad", "Order canceled", "We could not complete it, so the hold on your card was released."];
    case "captured":
      if (heard("refund.reversed") || heard("refund.failed")) {
        return ["bad", "The refund did not arrive", "The order is still paid. You can refund it again."];
      }
      return order.shipped
        ? ["good", "Paid and shipped", "Thank you. Your order is on its way."]
        : ["busy", "Paid", "Packing your order."];
    case "partially_refunded":
    case "refunded":
      return ["good", "Refunded", `${money(order.payment.refunded_amount)} is on its way back to your card.`];
    case "reversed":
      return ["bad", "Payment reversed", "The bank took this payment back."];
    default:
      return ["busy", "Confirming your order", "Reserving your item."];
  }
}

function render() {
  const idle = !status?.processing;
  const changeable = !status || (idle && ["requires_action", "failed", "canceled"].includes(status.status));
  if (!changeable) form.elements.product.value = order.product;
  const product = catalog.products.find(({ id }) => id === form.elements.product.value);
  const changed = Boolean(order) && product.id !== order.product;
  const payable = !status || changed || (idle && status.status === "failed");
  $("order-name").textContent = order ? `Order ${order.id}` : "Your order";
  $("item").textContent = product.name;
  $("price").textContent = money(product.price);
  $("pay").textContent = status?.status === "failed" && !changed ? "Pay with this card" : `Pay ${money(product.price)}`;
  $("products").disabled = !changeable;
  $("pay").disabled = $("accounts").disabled = $("cards").disabled = !payable;
  $("bank").hidden = changed || !(idle && status?.next_action?.url);
  $("refund").hidden = !(idle && order?.shipped && order.payment.allowed_actions.includes("refund"));
  $("refund").disabled = false;
  $("again").hidden = !order;
  $("history").hidden = !order?.events.length;
  const events = (order?.events ?? []).toSorted((a, b) => a.version - b.version);
  $("events").replaceChildren(
    ...events.map(({ type }) => Object.assign(document.createElement("li"), { textContent: type })),
  );
  showStatus(...describe());
}

function showStatus(tone, headline, detail) {
  $("status").className = tone;
  $("headline").textContent = headline;
  $("detail").textContent = detail;
}

function showError(error) {
  $("error").hidden = !error;
  $("error").textContent = error?.message;
}

const money = (cents) => (cents / 100).toLocaleString("en", { style: "currency", currency: catalog.currency });

function offer(fieldset, name, choices) {
  for (const [index, [value, title, note]] of choices.entries()) {
    const label = $("choice").content.cloneNode(true);
    Object.assign(label.querySelector("input"), { name, value, checked: index === 0 });
    label.querySelector("strong").textContent = title;
    label.querySelector("small").textContent = note;
    $(fieldset).append(label);
  }
}

async function press(button, action) {
  clearTimeout(timer);
  newestRefresh++; // a poll that is already under way would show the state from before this press
  button.disabled = true;
  showError(null);
  await action().catch(showError);
  if (orderId) await refresh();
  else render();
}

async function start() {
  catalog = await request("/catalog");
  const accounts = catalog.provider_accounts.toSorted((a, b) => b.default - a.default);
  offer("products", "product", catalog.products.map((p) => [p.id, p.name, `${money(p.price)} · ${p.note}`]));
  offer("accounts", "provider_account", accounts.map(
    (account) => [account.id, PROVIDER_NAMES[account.provider] ?? account.provider, `${account.mode} mode`],
  ));
  offer("cards", "payment_method", CARDS);
  // The trip to the bank reloads the page, which should still show what the buyer chose.
  for (const [name, value] of new URLSearchParams(sessionStorage.getItem(orderId) ?? "")) {
    for (const input of document.getElementsByName(name)) input.checked ||= input.value === value;
  }
  form.onchange = render;
  form.onsubmit = (event) => (event.preventDefault(), press($("pay"), pay));
  $("refund").onclick = () => press($("refund"), () => postOnce(`/orders/${orderId}/refund`, {}));
  $("bank").onclick = goToBank;
  if (orderId) await refresh();
  else render();
}

start().catch(showError);
