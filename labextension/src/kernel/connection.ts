import { Kernel, KernelMessage } from '@jupyterlab/services';
import { UUID } from '@lumino/coreutils';

import { Action, State, TARGET, VERSION } from './protocol';
import { Content, Wire } from './wire';

const PATIENCE_MS = 500;
const ABORTED = 'devwidget was not loaded, because a cell before it failed. Choose again.';
const NOT_INSTALLED =
  "devwidget is not installed in this kernel's environment. " +
  'Install it there with %pip install and the path of its wheel or checkout, then choose again.';

export interface Listener {
  onState(state: State): void;
  onClosed(error: string | null): void;
}

/** The comm to devwidget in one life of one kernel. A restart calls for a new connection. */
export class Connection {
  /** The kernel's session id, which changes when it restarts. */
  session: string | null = null;
  private readonly _wire: Wire;
  private _comm: { id: string; subshell: string | null } | null = null;
  private _asking: Promise<boolean> | null = null;
  private _refused = false;
  private _ended = false;
  private _hasTriedLoading = false;

  constructor(
    private readonly _kernel: Kernel.IKernelConnection,
    private readonly _listener: Listener,
  ) {
    this._wire = new Wire(_kernel);
  }

  /**
   * Connect if devwidget is loaded. Runs no code.
   * Only an `urgent` look gets past a running cell: that takes a subshell, which other kernels are spared.
   */
  async look(urgent: boolean): Promise<void> {
    if (this._comm || this._refused) {
      return;
    }
    const answer = (this._asking ??= this._isLoaded(null).finally(() => (this._asking = null)));
    if (urgent && (await isSlow(answer)) && !this._ended) {
      const subshell = await this._wire.subshell();
      if (subshell && (await this._isLoaded(subshell))) {
        return this._open();
      }
    }
    if (await answer) {
      await this._open();
    }
  }

  /** Load devwidget and connect. Gives the reason if that fails. */
  async load(): Promise<string | null> {
    const reply = await this._runSilently(`%load_ext ${TARGET}`);
    if (reply.status !== 'ok') {
      return whyNotLoaded(reply);
    }
    if (!(await this._isLoaded(null))) {
      return NOT_INSTALLED; // a folder of that name imports without an error
    }
    await this._open();
    return null;
  }

  /** Load it, once, though nobody has asked. A kernel that simply lacks devwidget is no problem then. */
  async loadUnasked(): Promise<string | null> {
    if (this._comm || this._refused || this._ended || this._hasTriedLoading) {
      return null;
    }
    this._hasTriedLoading = true;
    const problem = await this.load();
    this._hasTriedLoading = problem !== ABORTED;
    return problem === ABORTED || problem === NOT_INSTALLED ? null : problem;
  }

  send(action: Action): void {
    if (this._comm) {
      this._wire.tell('comm_msg', { comm_id: this._comm.id, data: action }, this._comm.subshell);
    }
  }

  /** Waits until the kernel has read what was sent. Without a subshell, that is after the running cell. */
  async delivery(): Promise<void> {
    if (!this._comm?.subshell) {
      await this._isLoaded(null);
    }
  }

  /** Make the kernel publish a status, which has its session. */
  knock(): void {
    this._wire.tell('comm_info_request', { target_name: TARGET });
  }

  receive(message: KernelMessage.IMessage): void {
    const { comm_id: id, data } = message.content as { comm_id?: string; data?: Content };
    if (!this._comm || id !== this._comm.id) {
      return;
    }
    if (message.header.msg_type === 'comm_close') {
      this._comm = null;
      this._refused = true;
      this._listener.onClosed(typeof data?.error === 'string' ? data.error : null);
    } else if (data?.version === VERSION) {
      this._listener.onState(data.state as State);
    }
  }

  /** With `tidy`, the kernel lives on, and should not keep a comm and a thread for us. */
  end(tidy: boolean): void {
    if (tidy && !this._kernel.isDisposed && this._kernel.connectionStatus === 'connected') {
      if (this._comm) {
        this._wire.tell('comm_close', { comm_id: this._comm.id, data: {} });
      }
      this._wire.deleteSubshell();
    }
    this._comm = null;
    this._ended = true;
  }

  private _runSilently(code: string): Promise<Content> {
    const quiet = { silent: true, store_history: false, allow_stdin: false, stop_on_error: false };
    return this._wire.ask('execute_request', { code, ...quiet });
  }

  private async _isLoaded(subshell: string | null): Promise<boolean> {
    return TARGET in (await this._wire.ask('comm_info_request', { target_name: TARGET }, subshell));
  }

  private async _open(): Promise<void> {
    const subshell = this._ended ? null : await this._wire.subshell();
    if (!this._comm && !this._ended) {
      this._comm = { id: UUID.uuid4(), subshell };
      const content = { comm_id: this._comm.id, target_name: TARGET, data: { version: VERSION } };
      this._wire.tell('comm_open', content, subshell);
    }
  }
}

function isSlow(answer: Promise<unknown>): Promise<boolean> {
  const timer = new Promise<boolean>(resolve => setTimeout(resolve, PATIENCE_MS, true));
  return Promise.race([answer.then(() => false), timer]);
}

function whyNotLoaded(reply: Content): string {
  if (reply.status !== 'error') {
    return ABORTED;
  }
  const [name, value] = [String(reply.ename), String(reply.evalue)];
  return name === 'ModuleNotFoundError' && value.includes(`'${TARGET}'`)
    ? NOT_INSTALLED
    : `devwidget could not be loaded. ${name}: ${value}`;
}
