import { BoxIcon, useState } from "#libraries";
import { isRefusal, json, request, token } from "./api/client";
import { useLoaded } from "./api/useRemote";
import { Form, TextField } from "./widgets/forms";
import { Loaded } from "./widgets/states";

async function checksPasswords() {
  try {
    await request("/me");
    return false;
  } catch (error) {
    if (isRefusal(error, 401)) return true;
    throw error;
  }
}

function LoginForm({ needsPassword }: { needsPassword: boolean }) {
  const [user, setUser] = useState("");
  const [password, setPassword] = useState("");

  async function logIn() {
    const basic = btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)));
    token.value = (
      await json<{ token: string }>("/tokens", { method: "POST", authorization: `Basic ${basic}` })
    ).token;
  }

  return (
    <Form action="Log in" onSubmit={logIn}>
      <TextField
        label="User name"
        value={user}
        onChange={setUser}
        autocomplete="username"
        required
        takesFocus
      />
      {needsPassword ? (
        <TextField
          label="Password"
          type="password"
          value={password}
          onChange={setPassword}
          autocomplete="current-password"
          required
        />
      ) : (
        <p class="muted">This gateway checks no passwords, so a name is enough.</p>
      )}
    </Form>
  );
}

export function Login() {
  return (
    <main class="login">
      <div class="card">
        <h1 class="brand">
          <BoxIcon />
          Cubegate
        </h1>
        <Loaded remote={useLoaded("login", checksPasswords)}>
          {(checks) => <LoginForm needsPassword={checks} />}
        </Loaded>
      </div>
      <a class="muted" href="licenses.txt">
        Licences
      </a>
    </main>
  );
}
